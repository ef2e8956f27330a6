"""The transport, through raw sockets."""

import contextlib
import json
import re
import resource
import select
import socket
import time

import pytest

from tests.api.talk import (
    CHAT,
    TEXT,
    ask,
    connect,
    error_of,
    gather,
    head,
    post_bytes,
    read_reply,
    read_to_end,
    send,
    wait_for_gauges,
)

MAX_BODY_BYTES = 32 << 20
GET_HEALTH = head("/health", method="GET")


def exchange(daemon, request):
    with connect(daemon) as client:
        client.sendall(request)
        return read_reply(client)


def padded_body(length):
    return b'{"prompt": "Hi"}'.ljust(length)


def test_unknown_paths_and_wrong_methods(hello):
    for path in "/", "/chat/completions", "/health/", "/healthy", "/health%00.txt", "/%ff":
        assert error_of(hello.get(path), 404)["code"] == "unknown_url"
    assert hello.get("/%68ealth?probe=1").status == 200
    assert hello.request("HEAD", "/health").status == 200
    for reply, allowed in (hello.get(CHAT), "POST"), (hello.post("/v1/models", {}), "GET"):
        error_of(reply, 405)
        assert reply.headers["Allow"] == allowed


def test_one_connection_carries_streams_errors_and_whole_replies(hello):
    with connect(hello) as client:
        for _ in range(3):
            client.sendall(post_bytes(CHAT, stream=True))
            assert gather(read_reply(client).chunks()).text == "Hello, world!"
            client.sendall(post_bytes(CHAT, n=2))
            assert read_reply(client).status == 400
            client.sendall(post_bytes(TEXT))
            assert gather([read_reply(client).json()]).text == "Hello, world!"


def test_pipelined_requests_are_answered_in_order(hello):
    with connect(hello) as client:
        last = head("/v1/models", "Connection: close", method="GET")
        client.sendall(post_bytes(TEXT, stream=True) + post_bytes(CHAT) + last)
        received = read_to_end(client)
    assert received.index(b"[DONE]") < received.index(b"chatcmpl") < received.index(b"owned_by")


def test_a_stream_over_http_1_0_as_nginx_asks_for_it(hello):
    request = post_bytes(CHAT, stream=True).replace(b"HTTP/1.1", b"HTTP/1.0")
    assert gather(exchange(hello, request).chunks()).text == "Hello, world!"


def test_an_event_larger_than_the_send_buffer_arrives_whole(say):
    daemon = say(b"ab" * 200, b"cd" * 200, b"end", endless=True)
    text = ("ab" * 200 + "cd" * 200 + "end") * 5
    held = ask(daemon, CHAT, True, stop=text + "!", max_tokens=15, logprobs=True, top_logprobs=20)
    assert held.text == text and len(json.dumps(held.logprobs)) > 50_000


def test_a_body_at_the_limit_is_read(hello):
    assert hello.post(TEXT, padded_body(MAX_BODY_BYTES)).status == 200


@pytest.mark.parametrize("chunked", [False, True])
def test_a_client_that_sends_all_of_a_large_body_sees_the_413(hello, chunked):
    def as_sent(body):
        return iter([body[:100], body[100:]]) if chunked else body

    error_of(hello.request("POST", TEXT, as_sent(padded_body(MAX_BODY_BYTES + 1))), 413)
    assert hello.request("POST", TEXT, as_sent(padded_body(200))).status == 200


@pytest.mark.parametrize("extra", [(), ("Expect: 100-continue",)])
def test_a_large_body_is_refused_before_it_is_sent(hello, extra):
    error_of(exchange(hello, head(TEXT, "Content-Length: 10000000000", *extra)), 413)


@pytest.mark.parametrize(
    "headers",
    [
        ("Content-Length: 5", "content-length: 6"),
        ("Content-Length: 5", "Transfer-Encoding: chunked"),
        ("Transfer-Encoding: chunked", "Transfer-Encoding: chunked"),
        ("Transfer-Encoding: gzip",),
    ],
    ids=" + ".join,
)
def test_an_ambiguous_body_length_is_refused_and_ends_the_connection(hello, headers):
    with connect(hello) as client:
        client.sendall(head(TEXT, *headers) + b"0\r\n\r\n" + GET_HEALTH)
        received = read_to_end(client)
    assert received.startswith(b"HTTP/1.1 400") and received.count(b"HTTP/1.1") == 1
    # libmicrohttpd 1.0 refuses an unknown encoding first, in words of its own.
    assert re.search(b"one Content-Length|[Uu]nsupported Transfer-Encoding", received)


@pytest.mark.parametrize(
    "request_bytes",
    [
        b"\x16\x03\x01 not HTTP\r\n\r\n",
        head(TEXT, "Content-Length: -1"),
        head(TEXT, "Transfer-Encoding: chunked") + b"2\r\n{}\r\nzz\r\n",
        head(TEXT, "X-Long: " + "a" * 100_000),
        head(TEXT, "Content-Length: 100") + b"{",
    ],
    ids=["garbage", "length", "chunk", "header", "cut body"],
)
def test_a_broken_request_disturbs_nothing(hello, request_bytes):
    with connect(hello) as client:
        client.settimeout(30)  # sooner than a silent client is dropped
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)  # the end comes with the bytes
        with contextlib.suppress(OSError):
            client.sendall(request_bytes)
            client.shutdown(socket.SHUT_WR)
        assert b"200 OK" not in read_to_end(client)
    assert ask(hello).text == "Hello, world!"


def test_clients_that_trickle_are_dropped_but_not_those_that_wait(serve, endless_model):
    daemon = serve(endless_model, "--client-timeout", 1, step_ms=100)
    beginnings = [
        b"POST /tokenize HTTP/1.1\r\nX-Slow: ",
        head(TEXT, "Content-Length: 1000000"),
        head(TEXT, "Content-Length: 10000000000"),
    ]
    with send(daemon, max_tokens=15) as waiting, contextlib.ExitStack() as open_clients:
        clients = [open_clients.enter_context(connect(daemon)) for _ in beginnings]
        for client, beginning in zip(clients, beginnings, strict=True):
            client.sendall(beginning)
        deadline = time.monotonic() + 30
        while clients:
            assert time.monotonic() < deadline
            time.sleep(0.05)
            for client in list(clients):
                try:
                    client.send(b"a")
                except ConnectionError:
                    clients.remove(client)
        assert read_reply(waiting).json()["usage"]["completion_tokens"] == 15


@pytest.mark.parametrize("period_s", [0, 0.02])
def test_a_silent_stream_gets_comments_and_no_early_role(serve, hello_model, period_s):
    daemon = serve(hello_model, "--sse-keep-alive", period_s, step_ms=200)
    with send(daemon, CHAT, stream=True, max_tokens=1) as client:
        reply = read_reply(client)
    assert reply.body.startswith(b": keep-alive\n\n" if period_s else b"data: ")
    assert reply.chunks()[0]["choices"][0]["delta"] == {"role": "assistant", "content": "Hello"}


def test_a_half_close_cancels_a_request_that_must_wait(serve, endless_model):
    daemon = serve(endless_model, step_ms=5)
    with connect(daemon) as probe:
        probe.sendall(GET_HEALTH)
        probe.shutdown(socket.SHUT_WR)
        assert read_reply(probe).status == 200
    with send(daemon, max_tokens=100_000) as client:
        wait_for_gauges(daemon, running=1)
        client.shutdown(socket.SHUT_WR)
        assert read_to_end(client) == b""
    wait_for_gauges(daemon, running=0)


def test_more_connections_than_the_default_limits_allow(serve, hello_model):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    daemon = serve(hello_model, launcher=("prlimit", "--nofile=256:"))
    with contextlib.ExitStack() as open_clients:
        for _ in range(1100):
            open_clients.enter_context(connect(daemon))
        with connect(daemon) as last:
            last.settimeout(30)  # sooner than the idle ones are dropped
            last.sendall(GET_HEALTH)
            assert read_reply(last).status == 200


def test_the_listener_hears_again_after_the_connection_limit(serve, hello_model):
    daemon = serve(hello_model, launcher=("prlimit", "--nofile=66"))
    with connect(daemon) as first, connect(daemon) as second, connect(daemon) as third:
        for client in first, second, third:
            client.sendall(GET_HEALTH)
        assert read_reply(first).status == read_reply(second).status == 200
        assert select.select([third], [], [], 0.1)[0] == []
        first.close()
        third.settimeout(30)
        assert read_reply(third).status == 200
