"""Clients that crowd, stall and leave."""

import contextlib
import select
import time
from pathlib import Path

import pytest

from tests.api.talk import (
    CHAT,
    ask,
    error_of,
    gather,
    health,
    read_reply,
    read_to_end,
    send,
    wait_for_gauges,
    wait_for_rest,
)
from tests.support.daemon import wait_until

FOREVER = {"max_tokens": 100_000}
streamed_or_not = pytest.mark.parametrize("stream", [False, True])


@streamed_or_not
def test_a_client_leaves_while_queued(serve, endless_model, stream):
    daemon = serve(endless_model, "--max-num-seqs", 1, step_ms=5)
    with send(daemon, **FOREVER):
        wait_for_gauges(daemon, running=1)
        with send(daemon, stream=stream, **FOREVER):
            wait_for_gauges(daemon, waiting=1)
        wait_for_gauges(daemon, running=1, waiting=0)
        daemon.wait_for_log("status=499 .* completion_tokens=0 ")
    wait_for_rest(daemon)


@streamed_or_not
@pytest.mark.parametrize("prompt_length", [2, 50_000], ids=["decode", "prefill"])
def test_work_stops_within_a_step_of_a_client_leaving(serve, endless_model, stream, prompt_length):
    daemon = serve(endless_model, "--max-num-batched-tokens", 8, step_ms=50)
    with send(daemon, prompt="q" * prompt_length, stream=stream, **FOREVER):
        wait_until(lambda: health(daemon)["steps"] >= 2, "work to start")
    daemon.wait_for_log("status=499")
    steps = health(daemon)["steps"]
    assert wait_for_rest(daemon)["steps"] <= steps + 1


def test_a_client_leaves_while_its_request_is_being_read(serve, endless_model):
    daemon = serve(endless_model)
    for _ in range(20):
        send(daemon, prompt="q " * 90_000, **FOREVER).close()
    assert ask(daemon, max_tokens=1).text == "Hello"
    wait_for_rest(daemon)


def test_a_stop_string_stops_the_engine_too(serve, endless_model):
    daemon = serve(endless_model, step_ms=20)
    assert ask(daemon, stop="world", **FOREVER).text == "Hello, "
    assert wait_for_rest(daemon)["generated_tokens"] < 50


def test_a_full_queue_refuses_the_excess_at_once(serve, endless_model):
    daemon = serve(endless_model, "--max-num-seqs", 2, "--max-num-queued-reqs", 8, step_ms=5)
    with contextlib.ExitStack() as open_clients:
        clients = [open_clients.enter_context(send(daemon, **FOREVER)) for _ in range(100)]

        def answered():
            ready, _, _ = select.select(clients, [], [], 0)
            return len(ready) == 90 and ready

        for client in wait_until(answered, "90 refusals"):
            assert error_of(read_reply(client), 503)["code"] == "queue_full"
        wait_for_gauges(daemon, running=2, waiting=8)
    wait_for_rest(daemon)
    assert ask(daemon, max_tokens=1).text == "Hello"


def test_a_lower_priority_number_runs_first(serve, endless_model):
    daemon = serve(endless_model, "--max-num-seqs", 1, step_ms=5)
    with send(daemon, priority=-5, **FOREVER) as running:
        wait_for_gauges(daemon, running=1)
        with send(daemon, priority=1, **FOREVER):
            wait_for_gauges(daemon, waiting=1)
            with send(daemon, priority=-1, max_tokens=1) as urgent:
                wait_for_gauges(daemon, waiting=2)
                time.sleep(0.05)
                running.close()
                assert read_reply(urgent).json()["timings"]["queue_ms"] >= 50


def send_unread_stream(daemon, max_tokens):
    """Each token is 1.3 KB on the wire, so that the kernel's buffers soon fill."""
    fields = {"stream": True, "logprobs": True, "top_logprobs": 20, "max_tokens": max_tokens}
    return send(daemon, CHAT, receive_buffer=4096, **fields)


def wait_for_pause(daemon):
    def paused():
        before = health(daemon)
        time.sleep(0.2)
        return before["generated_tokens"] and health(daemon) == before and before

    return wait_until(paused, "the stream to pause")


def test_a_client_that_stops_reading_pauses_only_itself(serve, endless_model):
    daemon = serve(endless_model)
    with send_unread_stream(daemon, 5000) as stalled:
        gauges = wait_for_pause(daemon)
        assert gauges["running"] == 1 and gauges["generated_tokens"] < 5000
        assert ask(daemon, stream=True, max_tokens=600).text == "Hello, world!" * 150
        assert gather(read_reply(stalled).chunks()).text == "Hello, world!" * 1250


def test_a_client_that_never_reads_is_dropped(serve, endless_model):
    daemon = serve(endless_model, "--client-timeout", 1)
    with send_unread_stream(daemon, 100_000) as stalled:
        daemon.wait_for_log("status=499")
        wait_for_rest(daemon)
        assert b"[DONE]" not in read_to_end(stalled)


def test_a_waiting_daemon_does_not_wake(serve, endless_model):
    def wakings():
        tasks = Path(f"/proc/{daemon.process.pid}/task").glob("*/status")
        lines = [line for task in tasks for line in task.read_text().splitlines()]
        states = [line.split()[1] for line in lines if line.startswith("State:")]
        return set(states) == {"S"} and [line for line in lines if "ctxt_switches" in line]

    def sleeps_for_a_while():
        before = wakings()
        time.sleep(0.5)
        return before and wakings() == before

    daemon = serve(endless_model, "--threads", 2)
    with send(daemon, stream=True) as kept_alive, send_unread_stream(daemon, 100_000):
        read_reply(kept_alive)
        wait_for_pause(daemon)
        wait_until(sleeps_for_a_while, "every thread to sleep", timeout_s=10)
