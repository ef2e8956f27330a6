"""server/hub against a mock hub, with huggingface_hub as the oracle for the cache's layout."""

import contextlib
import fcntl
import json
import os
import pty
import random
import resource
import signal
import struct
import subprocess
import termios
import time
from pathlib import Path

import huggingface_hub
import pytest

from tests.hub.mock_hub import REPO, MockHub, digest
from tests.support.daemon import BUILD

TOOL = BUILD / "tests/tools/hub_resolve"
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
DATA = random.Random(1).randbytes(300_000)
NEEDED = {
    "config.json": b'{"model_type": "llama"}',
    "generation_config.json": b"",
    "tokenizer.json": b'{"model": {}}',
    "tokenizer_config.json": b"{}",
    "special_tokens_map.json": b"{}",
    "chat_template.jinja": b"{{ messages }}",
    WEIGHTS: DATA,
}
UNNEEDED = {"README.md": b"#", "pytorch_model.bin": b"0", "consolidated.safetensors": b"1"}


class Client:
    def __init__(self, hub, home):
        self.home = home
        self.cache = home / ".cache/huggingface/hub"
        self.folder = self.cache / "models--org--model"
        self.blob = self.folder / "blobs" / digest(WEIGHTS, DATA)
        self.partial = self.blob.with_suffix(".incomplete")
        self.env = {"HOME": str(home), "HF_ENDPOINT": hub.url}

    def start(self, name=REPO, *flags, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        return subprocess.Popen([TOOL, name, *flags], env=self.env, text=True, **options)

    def resolve(self, *arguments):
        process = self.start(*arguments)
        path, self.log = process.communicate(timeout=60)
        assert process.returncode == 0, self.log
        return Path(path.removesuffix("\n"))

    def failure(self, *arguments, **options):
        process = self.start(*arguments, **options)
        path, self.log = process.communicate(timeout=60)
        assert (process.returncode, path) == (1, ""), self.log
        message = self.log.splitlines()[-1]
        assert message.startswith("error: ")
        return message

    def plant_partial(self, data):
        self.partial.parent.mkdir(parents=True)
        self.partial.write_bytes(data)


@pytest.fixture
def hub():
    with contextlib.closing(MockHub()) as mock:
        mock.files = NEEDED | UNNEEDED
        yield mock


@pytest.fixture
def client(hub, tmp_path):
    return Client(hub, tmp_path / "a [home]*")


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def cdn_ranges(hub):
    return [request.range for request in hub.requests if request.on_cdn]


def status(code, headers=None):
    return lambda handler: handler.reply(code, b"not the file", headers)


def on_cdn(hub, act):
    hub.once("GET", f"/{WEIGHTS}", status(302, {"Location": f"{hub.cdn_url}/faulty"}))
    hub.once("GET", "/faulty", act)


def stall(hub, until):
    def act(handler):
        handler.reply(200, DATA, cut_at=100_000)
        until.wait(60)

    on_cdn(hub, act)


def wait_for_partial(client, size):
    deadline = time.monotonic() + 30
    while not (client.partial.exists() and client.partial.stat().st_size == size):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def shard(hub, names):
    del hub.files[WEIGHTS]
    weight_map = {f"tensor{i}": name for i, name in enumerate(names * 2)}
    hub.files[INDEX] = json.dumps({"weight_map": weight_map}).encode()
    hub.files |= {name: name.encode() for name in names}


@pytest.mark.parametrize("redirects", [True, False])
def test_downloads_only_what_is_needed(hub, client, redirects):
    hub.redirects = redirects
    path = client.resolve()
    assert path == client.folder / "snapshots" / hub.commit
    assert contents(path) == NEEDED
    assert os.readlink(path / WEIGHTS) == f"../../blobs/{client.blob.name}"
    assert set(os.listdir(client.blob.parent)) == {digest(*file) for file in NEEDED.items()}
    assert "\r" not in client.log
    assert len(client.log.splitlines()) <= len(NEEDED)


def test_cached_model_needs_no_request(hub, client):
    path = client.resolve()
    hub.requests.clear()
    assert client.resolve() == path
    assert (hub.requests, client.log) == ([], "")


@pytest.mark.parametrize("name", [WEIGHTS, "chat_template.jinja"])
def test_partly_cached_model_is_completed(hub, client, name):
    path = client.resolve()
    (path / name).resolve().unlink()
    hub.requests.clear()
    client.env["HF_HUB_OFFLINE"] = "True"
    assert f"{name} is missing" in client.failure()
    assert hub.requests == []
    client.env["HF_HUB_OFFLINE"] = "0"
    assert contents(client.resolve()) == NEEDED
    assert hub.downloads() == [f"/{REPO}/resolve/{hub.commit}/{name}"]


def test_offline_with_an_empty_cache(hub, client):
    client.env["HF_HUB_OFFLINE"] = "1"
    assert "HF_HUB_OFFLINE" in client.failure()
    assert hub.requests == []


def test_refresh_fetches_only_what_changed(hub, client):
    old = client.resolve()
    hub.files["config.json"] = b"new"
    hub.requests.clear()
    assert client.resolve() == old
    new = client.resolve(REPO, "--refresh")
    assert contents(new) == NEEDED | {"config.json": b"new"}
    assert hub.downloads() == [f"/{REPO}/resolve/{hub.commit}/config.json"]
    assert client.resolve() == new


def test_refresh_repairs_a_truncated_blob(client):
    client.resolve()
    client.blob.write_bytes(DATA[:10])
    assert contents(client.resolve(REPO, "--refresh")) == NEEDED


def test_failed_refresh_keeps_the_old_model(hub, client):
    old = client.resolve()
    hub.files[WEIGHTS] = b"new"
    on_cdn(hub, status(403))
    client.failure(REPO, "--refresh")
    assert client.resolve() == old


def test_huggingface_hub_reads_our_cache(hub, client):
    path = client.resolve()
    options = {"cache_dir": client.cache, "endpoint": hub.url, "token": False}
    assert Path(huggingface_hub.snapshot_download(REPO, local_files_only=True, **options)) == path
    hub.requests.clear()
    assert Path(huggingface_hub.hf_hub_download(REPO, WEIGHTS, **options)) == path / WEIGHTS
    assert cdn_ranges(hub) == []
    scan = huggingface_hub.scan_cache_dir(client.cache)
    assert scan.warnings == []
    assert [(repo.repo_id, list(repo.refs)) for repo in scan.repos] == [(REPO, ["main"])]


@pytest.mark.parametrize("network", ["up", "down", "offline"])
@pytest.mark.parametrize("whole", [True, False])
def test_we_read_the_cache_of_huggingface_hub(hub, client, whole, network):
    options = {"cache_dir": client.cache, "endpoint": hub.url, "token": False}
    if whole:
        huggingface_hub.snapshot_download(REPO, **options)
    else:
        for name in NEEDED:
            huggingface_hub.hf_hub_download(REPO, name, **options)
    hub.requests.clear()
    if network == "down":
        hub.close()
    client.env["HF_HUB_OFFLINE"] = "1" if network == "offline" else ""
    assert contents(client.resolve()).items() >= NEEDED.items()
    assert hub.downloads() == []


def test_template_that_another_program_left_out_is_fetched(hub, client):
    for name in NEEDED.keys() - {"chat_template.jinja"}:
        huggingface_hub.hf_hub_download(
            REPO, name, cache_dir=client.cache, endpoint=hub.url, token=False
        )
    assert contents(client.resolve()) == NEEDED


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({"XDG_CACHE_HOME": "~/xdg", "HF_HOME": ""}, "xdg/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/xdg", "HF_HOME": "~/hf"}, "hf/hub"),
        ({"HF_HOME": "~/hf", "HF_HUB_CACHE": "~/models"}, "models"),
    ],
)
def test_cache_location(client, env, expected):
    client.env |= env
    assert client.resolve().parents[2] == client.home / expected


def test_cache_that_cannot_be_written(client):
    client.home.write_text("a file")
    assert f"cannot write {client.home}" in client.failure()
    del client.env["HOME"]
    assert "set HF_HOME" in client.failure()


def test_shards_come_from_the_index(hub, client):
    names = ["model-00001-of-00002.safetensors", "sub folder/é#?%.safetensors"]
    shard(hub, names)
    assert contents(client.resolve()).keys() == NEEDED.keys() - {WEIGHTS} | {INDEX, *names}


GGUFS = [
    "mmproj-M-F16.gguf",
    "M-BF16.gguf",
    "M.f16.gguf",
    "M-Q4_0_4_4.gguf",
    "M-Q4_0.gguf",
    "M-Q4_0-imat.gguf",
    "M-IQ4_K_M.gguf",
    "M-Q4_K_M.gguf",
    "M-Q5_K_M-00001-of-00002.gguf",
    "M-Q5_K_M-00002-of-00002.gguf",
    "M-Q5_K_M.gguf",
    "Q8_0/M-Q8_0-00002-of-00002.gguf",
    "Q8_0/M-Q8_0-00001-of-00002.gguf",
    "M-Q6_K-00001-of-00002.gguf",
    "small-Q2_K.gguf",
    "large-Q2_K.gguf",
]


@pytest.mark.parametrize(
    ("tag", "expected"),
    [
        ("", ["M-Q4_K_M.gguf"]),
        (":q4_k_m", ["M-Q4_K_M.gguf"]),
        (":F16", ["M.f16.gguf"]),
        (":Q4_0", ["M-Q4_0.gguf"]),
        (":Q5_K_M", ["M-Q5_K_M.gguf"]),
        (":Q8_0", ["Q8_0/M-Q8_0-00001-of-00002.gguf", "Q8_0/M-Q8_0-00002-of-00002.gguf"]),
        (":small-Q2_K", ["small-Q2_K.gguf"]),
        (":large-q2_k.gguf", ["large-Q2_K.gguf"]),
    ],
)
def test_gguf_by_tag(hub, client, tag, expected):
    hub.files = {name: name.encode() for name in [*GGUFS, "config.json"]}
    snapshot = client.folder / "snapshots" / hub.commit
    assert client.resolve(REPO + tag) == snapshot / expected[0]
    assert contents(snapshot) == {name: name.encode() for name in expected}
    hub.requests.clear()
    assert client.resolve(REPO + tag) == snapshot / expected[0]
    assert hub.requests == []


def test_gguf_of_an_earlier_commit_stays_cached(hub, client):
    hub.files = {"a-Q8_0.gguf": b"8", "a-Q4_0.gguf": b"4"}
    first = client.resolve(f"{REPO}:Q8_0")
    hub.files["README.md"] = b"new"
    client.resolve(f"{REPO}:Q4_0")
    hub.close()
    assert client.resolve(f"{REPO}:Q8_0") == first


def test_only_gguf_needs_no_tag(hub, client):
    hub.files = {"tiny.GGUF": b"1", "imatrix.gguf": b"2"}
    assert client.resolve().name == "tiny.GGUF"


@pytest.mark.parametrize(
    ("names", "tag", "expected"),
    [
        (GGUFS, ":Q4_K", "no GGUF file has the tag Q4_K; the repository's GGUF files: M-BF16.gguf"),
        (GGUFS, ":Q2_K", "name one after a colon: small-Q2_K.gguf, large-Q2_K.gguf"),
        (GGUFS, ":Q6_K", "M-Q6_K-00002-of-00002.gguf is missing"),
        (["config.json", WEIGHTS], "", "tokenizer.json is missing"),
        (["config.json", "tokenizer.json", "pytorch_model.bin"], "", "safetensors"),
    ],
)
def test_nothing_to_download(hub, client, names, tag, expected):
    hub.files = dict.fromkeys(names, b"1")
    assert expected in client.failure(REPO + tag)
    assert hub.downloads() == []
    assert huggingface_hub.scan_cache_dir(client.cache).warnings == []


@pytest.mark.parametrize(
    "name", ["model", "a/b/c", "../b", "a/..", "/a/b", "a/b:", "a--b/c", "a/b c", "models/a.gguf"]
)
def test_bad_names(hub, client, name):
    assert "is not a hub name" in client.failure(name)
    assert hub.requests == []


@pytest.mark.parametrize(
    "stem", ["../../../../up", "{home}/absolute", "a/../../b", "a//b", "a\\b", "a\x1b[2J"]
)
def test_unsafe_file_names_are_never_fetched(hub, client, stem):
    stem = stem.format(home=client.home)
    shard(hub, [f"{stem}.safetensors"])
    hub.files[f"{stem}-Q8_0.gguf"] = b"1"
    assert "inside the repository" in client.failure()
    assert "no GGUF file" in client.failure(f"{REPO}:Q8_0")
    assert not [r for r in hub.requests if r.path.endswith((".gguf", ".safetensors"))]


@pytest.mark.parametrize("body", [b"<html>", b"", b"[]", b'{"sha": "../up", "siblings": []}'])
def test_answer_that_is_no_listing(hub, client, body):
    hub.once("GET", "/main", lambda handler: handler.reply(200, body))
    assert "does not describe a model" in client.failure()
    assert not client.home.exists()


@pytest.mark.parametrize("etag", ['"../../up"', '"' + "a" * 65 + '"', ""])
def test_etag_that_is_no_checksum(hub, client, etag):
    hub.once("HEAD", WEIGHTS, status(200, {"ETag": etag}))
    assert f"{WEIGHTS}: the hub gave no checksum" in client.failure()


@pytest.mark.parametrize("saved", [False, True])
def test_token_goes_to_the_hub_alone(hub, client, saved):
    hub.token = "hf_secret"
    if saved:
        client.cache.mkdir(parents=True)
        (client.cache.parent / "token").write_bytes(b"\xef\xbb\xbfhf_secret\r\n")
    else:
        client.env["HF_TOKEN"] = "hf_secret\n"
    assert contents(client.resolve()) == NEEDED
    seen = {(request.on_cdn, request.authorization) for request in hub.requests}
    assert seen == {(False, "Bearer hf_secret"), (True, None)}
    assert "hf_secret" not in client.log


def test_token_does_not_follow_a_url_that_only_starts_like_the_hub(hub, client):
    client.env["HF_TOKEN"] = "hf_secret"
    location = f"{hub.url}@{hub.cdn_url.removeprefix('http://')}/{WEIGHTS}"
    hub.once("GET", WEIGHTS, status(302, {"Location": location}))
    client.resolve()
    assert ["Bearer" in (r.authorization or "") for r in hub.requests if r.on_cdn] == [False]


def test_token_cannot_add_a_header(hub, client):
    client.env["HF_TOKEN"] = "hf_a\r\nX-Other: 1"
    assert "token" in client.failure()
    assert hub.requests == []


def test_refusals_name_their_cause(hub, client):
    assert "404: not found" in client.failure("org/other")
    hub.once("HEAD", "config.json", status(403, {"X-Error-Message": "Ask\x1b first"}))
    message = client.failure()
    assert "gated" in message
    assert "(Ask  first)" in message
    hub.token = "hf_secret"
    assert "needs HF_TOKEN" in client.failure()
    client.env["HF_TOKEN"] = "hf_wrong"
    assert "the token was refused" in client.failure()


def test_endpoint(hub, client):
    client.env["HF_ENDPOINT"] = hub.url.removeprefix("http://")
    assert "HF_ENDPOINT" in client.failure()
    client.env["HF_ENDPOINT"] = hub.url + "/"
    client.resolve()
    hub.close()
    assert hub.url.removeprefix("http://") in client.failure(REPO, "--refresh")


def test_bad_redirects(hub, client, tmp_path):
    (tmp_path / "local").write_bytes(DATA)
    hub.once("GET", WEIGHTS, status(302, {"Location": (tmp_path / "local").as_uri()}))
    assert "refused a redirect" in client.failure()
    for _ in range(20):
        hub.once("GET", WEIGHTS, status(302, {"Location": f"/{WEIGHTS}"}))
    assert "more than 10 redirects" in client.failure()


def test_https(tmp_path):
    pem = tmp_path / "hub.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=hub"
    command += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", pem, "-out", pem], check=True)
    with contextlib.closing(MockHub(certificate=pem)) as hub:
        hub.files = NEEDED
        client = Client(hub, tmp_path)
        assert "certificate" in client.failure()
        client.env["SSL_CERT_FILE"] = str(pem)
        assert f"{WEIGHTS}: refused a redirect from HTTPS to HTTP" in client.failure()
        hub.redirects = False
        assert contents(client.resolve()) == NEEDED


def test_passing_failures_are_retried(hub, client):
    hub.once("GET", "/main", status(503))
    hub.once("HEAD", WEIGHTS, status(429))
    on_cdn(hub, status(500))
    assert contents(client.resolve()) == NEEDED


def test_retries_go_on_while_bytes_arrive(hub, client):
    for _ in range(9):
        on_cdn(hub, lambda handler: handler.send_file(DATA, cut_after=1000))
    assert contents(client.resolve()) == NEEDED
    assert cdn_ranges(hub) == [None] + [f"bytes={n}000-" for n in range(1, 10)]


@pytest.mark.parametrize(
    ("partial", "ranges"),
    [
        (DATA[:1234], ["bytes=1234-"]),
        (bytes(1234), ["bytes=1234-", None]),
        (DATA, []),
        (DATA + b"more", [None]),
    ],
    ids=["part", "damaged", "whole", "too long"],
)
def test_resume(hub, client, partial, ranges):
    client.plant_partial(partial)
    assert contents(client.resolve()) == NEEDED
    assert cdn_ranges(hub) == ranges
    assert not client.partial.exists()


def test_server_that_ignores_ranges(hub, client):
    client.plant_partial(DATA[:1234])
    on_cdn(hub, lambda handler: handler.reply(200, DATA))
    assert contents(client.resolve()) == NEEDED
    assert cdn_ranges(hub) == ["bytes=1234-"]


@pytest.mark.parametrize(
    ("name", "reply", "expected"),
    [
        (WEIGHTS, (200, DATA[:-1] + b"?"), "checksum"),
        ("config.json", (200, NEEDED["config.json"].upper()), "checksum"),
        (WEIGHTS, (200, DATA + b"?"), "more than"),
        (WEIGHTS, (200, DATA[:-1]), "stopped after"),
        (WEIGHTS, (206, DATA[5:], {"Content-Range": "bytes 5-299999/300000"}), "range"),
    ],
)
def test_wrong_bytes_never_get_the_name(hub, client, name, reply, expected):
    hub.once("GET", f"/{name}", lambda handler: handler.reply(*reply))
    assert expected in client.failure()
    assert not (client.blob.parent / digest(name, NEEDED[name])).exists()
    assert not (client.folder / "refs/main").exists()
    assert contents(client.resolve()) == NEEDED


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_interrupted_download_resumes(hub, client, how):
    stall(hub, hub.closing)
    process = client.start()
    wait_for_partial(client, 100_000)
    process.send_signal(how)
    _, log = process.communicate(timeout=20)
    assert ("interrupted" in log) == (how == signal.SIGINT)
    assert not client.blob.exists()
    assert contents(client.resolve()) == NEEDED
    assert cdn_ranges(hub) == [None, "bytes=100000-"]


def test_two_processes_download_once(hub, client):
    stall(hub, hub.closing)
    first = client.start()
    wait_for_partial(client, 100_000)
    second = client.start()
    assert "waiting for another process" in second.stderr.readline()
    hub.closing.set()
    paths = {process.communicate(timeout=60)[0].strip() for process in (first, second)}
    assert [contents(Path(path)) for path in paths] == [NEEDED]
    assert cdn_ranges(hub) == [None, "bytes=100000-"]


def test_waits_for_the_lock_of_huggingface_hub(client):
    lock = client.cache / ".locks" / client.folder.name / f"{client.blob.name}.lock"
    lock.parent.mkdir(parents=True)
    with huggingface_hub.utils.WeakFileLock(lock):
        process = client.start()
        assert any("waiting for another process" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert "interrupted" in process.communicate(timeout=20)[1]


def test_file_larger_than_the_disk(hub, client):
    hub.once("HEAD", WEIGHTS, status(200, {"ETag": client.blob.name, "Content-Length": 10**18}))
    assert "not enough disk space: 1.0 EB needed" in client.failure()
    assert cdn_ranges(hub) == []


def test_failed_write_is_reported_and_resumable(hub, client):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    assert f"{client.partial}: File too large" in client.failure(preexec_fn=limit_file_size)
    assert contents(client.resolve()) == NEEDED
    assert cdn_ranges(hub) == [None, "bytes=50000-"]


@pytest.mark.parametrize("columns", [40, 80, 200])
def test_progress_bar_fits_the_terminal(client, columns):
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    process = client.start(stderr=terminal)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):
        while chunk := os.read(screen, 4096):
            shown += chunk
    os.close(screen)
    process.communicate(timeout=60)
    frames = shown.decode().replace("\x1b[K", "").splitlines()
    assert max(map(len, frames)) < columns
    last = [frame for frame in frames if frame.startswith(WEIGHTS)][-1]
    assert "100%" in last
    assert ("####] 100% of 300.0 kB" in last) == (columns > 40)


@pytest.mark.full
def test_real_hub(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    env = os.environ | {"HF_HUB_CACHE": str(tmp_path)}
    ours = Path(subprocess.check_output([TOOL, name], env=env, text=True).strip())
    theirs = Path(huggingface_hub.hf_hub_download(name, "tokenizer.json"))
    assert (ours / "tokenizer.json").read_bytes() == theirs.read_bytes()
    assert (ours / WEIGHTS).resolve().name == digest(WEIGHTS, (ours / WEIGHTS).read_bytes())
