"""Starting, failing to start, draining and dying."""

import contextlib
import os
import signal
import socket

import pytest

from tests.api.talk import (
    CHAT,
    HELLO,
    TEXT,
    ask,
    body_for,
    connect,
    error_of,
    gather,
    post_bytes,
    read_reply,
    send,
    wait_for_gauges,
)
from tests.hub.mock_hub import REPO, MockHub
from tests.support.daemon import PATIENCE_S, run_sluice
from tests.support.scripted import scripted_checkpoint

either_signal = pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 9\n" % (b"0" * 64)


@pytest.fixture
def stuck_loading(serve, hello_model, tmp_path):
    """A daemon that waits for its template to come through a pipe."""
    pipe = tmp_path / "template"
    os.mkfifo(pipe)
    return serve(hello_model, "--chat-template", pipe, wait=False), pipe


def test_everything_is_503_until_the_model_is_loaded(stuck_loading):
    daemon, pipe = stuck_loading
    for reply in daemon.get("/health"), daemon.get("/v1/models"), daemon.post(TEXT, body_for(TEXT)):
        assert error_of(reply, 503)["code"] == "model_loading"
    pipe.write_text("Hi")
    daemon.wait_for_log("ready")
    assert ask(daemon, CHAT).text == "Hello, world!"


@either_signal
def test_a_signal_ends_a_load_that_is_stuck(stuck_loading, number):
    daemon, _ = stuck_loading
    assert daemon.stop(number) == 0


def hub_variables(url, home):
    unset = dict.fromkeys(["HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN"], "")
    return {"HF_ENDPOINT": url, "HF_HOME": home, "no_proxy": "*"} | unset


def test_a_signal_ends_a_download(serve, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        silent_hub.settimeout(PATIENCE_S)
        url = f"http://127.0.0.1:{silent_hub.getsockname()[1]}"
        daemon = serve(REPO, env=hub_variables(url, tmp_path), wait=False)
        with silent_hub.accept()[0]:
            assert daemon.get("/health").status == 503
            assert daemon.stop() == 0
    assert "error" not in daemon.log()


def test_pull_updates_a_model_which_then_starts_with_no_hub(serve, hello_model, tmp_path):
    with contextlib.closing(MockHub()) as hub:
        hub.files = {file.name: file.read_bytes() for file in hello_model.iterdir()}
        hub.token = "secret"
        variables = hub_variables(hub.url, tmp_path) | {"HF_TOKEN": hub.token}
        for _ in range(2):
            hub.files["config.json"] += b"\n"
            result = run_sluice("pull", REPO, env=variables)
            assert result.stdout == f"{tmp_path}/hub/models--org--model/snapshots/{hub.commit}\n"
    assert ask(serve(REPO, env=variables)).text == "Hello, world!"


def only_error(result):
    assert result.returncode == 1, result.stderr
    (line,) = [line for line in result.stderr.splitlines() if " info: " not in line]
    return line


@pytest.mark.parametrize("command", ["serve", "check"])
@pytest.mark.parametrize("layout", ["gguf", "folder"])
@pytest.mark.parametrize(
    ("word", "damage"),
    [
        ("truncated", lambda whole: whole[:-1000]),
        ("empty", lambda _: b""),
        ("HTML", lambda _: b"<!DOCTYPE html>\n<html><body>Sign in</body></html>"),
        ("LFS", lambda _: LFS_POINTER),
    ],
    ids=["cut", "nothing", "page", "pointer"],
)
def test_a_damaged_model_ends_with_one_line(tmp_path, command, layout, word, damage):
    checkpoint = scripted_checkpoint(HELLO)
    if layout == "gguf":
        model = file = checkpoint.write_gguf(tmp_path / "model.gguf")
    else:
        model = checkpoint.write_folder(tmp_path)
        file = model / "model.safetensors"
    file.write_bytes(damage(file.read_bytes()))
    line = only_error(run_sluice(command, "--model", model, "--port", 0))
    assert str(file) in line and word in line


@pytest.mark.parametrize("command", ["serve", "check"])
def test_other_reasons_not_to_start(command, hello_model, write_model, tmp_path):
    def reason(model, *arguments):
        return only_error(run_sluice(command, model, "--port", 0, "--backend", "cpu", *arguments))

    bad = tmp_path / "bad.jinja"
    assert f"{tmp_path}/absent" in reason(tmp_path / "absent")
    assert f"--chat-template: {bad}: No such file" in reason(hello_model, "--chat-template", bad)
    bad.write_text("")
    assert f"{bad}: empty" in reason(hello_model, "--chat-template", bad)
    bad.write_text("Hi", "utf-16")
    assert "UTF-16" in reason(hello_model, "--chat-template", bad)
    bad.write_text("{% for %}")
    assert f"{bad}: " in reason(hello_model, "--chat-template", bad)
    assert "--chat-template" in reason(write_model(scripted_checkpoint(HELLO, template="{% if")))
    assert "--max-model-len 5000" in reason(hello_model, "--max-model-len", 5000)
    assert "mmx" in reason(hello_model, "--cpu-isa", "mmx")


def test_a_port_in_use(hello, hello_model):
    line = only_error(run_sluice("serve", hello_model, "--port", hello.port))
    assert f"port {hello.port}: Address already in use" in line


def test_a_restart_gets_the_same_port_at_once(serve, hello_model):
    first = serve(hello_model)
    with send(first) as kept_alive:
        read_reply(kept_alive)
        assert first.stop() == 0
    assert ask(serve(hello_model, "--port", first.port)).text == "Hello, world!"


def test_only_listening_beyond_loopback_is_warned_of(serve, hello_model, tmp_path):
    assert "warning" not in serve(hello_model, "--host", "localhost").log()
    # With no model, so that nothing is ever served there.
    result = run_sluice("serve", tmp_path / "absent", "--host", "0.0.0.0", "--port", 0)
    assert "warning: 0.0.0.0 is beyond loopback" in result.stderr


@either_signal
def test_a_signal_lets_requests_finish_and_refuses_new_ones(serve, endless_model, number):
    daemon = serve(endless_model, "--max-num-seqs", 2, step_ms=10)
    kept_alive = send(daemon, max_tokens=1)
    read_reply(kept_alive)  # before the others, which could take both seats ahead of it
    with (
        kept_alive,
        send(daemon, stream=True, max_tokens=60) as streamed,
        send(daemon, max_tokens=60) as whole,
    ):
        wait_for_gauges(daemon, running=2)
        with send(daemon, max_tokens=4) as queued:
            wait_for_gauges(daemon, waiting=1)
            daemon.process.send_signal(number)
            daemon.wait_for_log("stopping")

            kept_alive.sendall(post_bytes(TEXT))
            refused = read_reply(kept_alive)
            assert error_of(refused, 503)["code"] == "shutting_down"
            assert refused.headers["Connection"] == "close"
            with pytest.raises(ConnectionRefusedError):
                connect(daemon)

            assert gather(read_reply(streamed).chunks()).text == "Hello, world!" * 15
            assert gather([read_reply(whole).json()]).text == "Hello, world!" * 15
            assert gather([read_reply(queued).json()]).text == "Hello, world!"
            assert daemon.process.wait(20) == 0  # sooner than the drain's deadline


def ending_of(streamed):
    *chunks, last = read_reply(streamed).chunks()
    assert not any(chunk["choices"][0]["finish_reason"] for chunk in chunks)
    return last["error"]["code"]


@pytest.mark.parametrize("by", ["deadline", "second signal"])
def test_a_drain_that_is_cut_short_tells_its_clients(serve, endless_model, by):
    daemon = serve(endless_model, "--drain-timeout", 0.1 if by == "deadline" else 1000, step_ms=5)
    with (
        send(daemon, stream=True, max_tokens=100_000) as streamed,
        send(daemon, max_tokens=100_000) as whole,
        connect(daemon) as uploading,
    ):
        uploading.sendall(post_bytes(TEXT)[:-1])
        wait_for_gauges(daemon, running=2)
        daemon.process.terminate()
        daemon.wait_for_log("stopping")
        if by == "second signal":
            daemon.process.terminate()
        assert ending_of(streamed) == "shutting_down"
        assert error_of(read_reply(whole), 503)["code"] == "shutting_down"
        assert daemon.process.wait(PATIENCE_S) == 0


def test_a_fatal_engine_error_reaches_every_client_and_the_exit_status(serve, endless_model):
    daemon = serve(endless_model, step_ms=5)
    with send(daemon, stream=True, max_tokens=100_000) as streamed:
        wait_for_gauges(daemon, running=1)
        assert error_of(daemon.post(TEXT, {"prompt": [1]}), 500)["code"] == "engine_failed"
        assert ending_of(streamed) == "engine_failed"
    assert daemon.process.wait(PATIENCE_S) == 1
    assert daemon.log().endswith("error: the engine has failed: the device is lost\n")
