"""Ways to talk to a daemon, shared by the tests of the API."""

import contextlib
import http.client
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tests.support.daemon import PATIENCE_S, Reply, wait_until

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
HELLO = (b"Hello", b",", b" world", b"!")
HI = [{"role": "user", "content": "Hi"}]


def body_for(path, **fields):
    return ({"messages": HI} if path == CHAT else {"prompt": "Hi"}) | fields


@dataclass
class Answer:
    text: str
    finish: str
    logprobs: dict
    usage: dict
    timings: dict


def gather(parts):
    """One answer from the chunks of a stream, or from a list that holds a whole reply."""
    choices = [choice for part in parts for choice in part["choices"]]
    text, logprobs = "", {}
    for choice in choices:
        message = choice.get("message") or choice.get("delta") or {}
        text += choice.get("text") or message.get("content", "")
        for name, entries in (choice["logprobs"] or {}).items():
            if entries:
                logprobs.setdefault(name, []).extend(entries)
    (finish,) = [choice["finish_reason"] for choice in choices if choice["finish_reason"]]
    return Answer(text, finish, logprobs, parts[-1].get("usage"), parts[-1]["timings"])


def ask(daemon, path=TEXT, stream=False, **fields):
    if stream:
        fields |= {"stream": True, "stream_options": {"include_usage": True}}
    reply = daemon.post(path, body_for(path, **fields))
    assert reply.status == 200, reply.body
    return gather(reply.chunks() if stream else [reply.json()])


def ask_both_ways(daemon, path, **fields):
    """A streamed and a whole reply must say the same."""
    whole, streamed = (ask(daemon, path, stream, **fields) for stream in (False, True))
    assert (streamed.text, streamed.finish) == (whole.text, whole.finish)
    assert streamed.logprobs == whole.logprobs
    assert streamed.usage["completion_tokens"] == whole.usage["completion_tokens"]
    return whole


def error_of(reply, status):
    assert reply.status == status, reply.body
    assert reply.headers["Content-Type"] == "application/json"
    error = reply.json()["error"]
    assert set(error) == {"message", "type", "param", "code"}
    assert error["type"] == ("invalid_request_error" if status < 500 else "server_error")
    assert isinstance(error["code"], str | None)
    assert ("Retry-After" in reply.headers) == (status == 503)
    return error


def at_once(function, items):
    items = list(items)
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(function, items))


def health(daemon):
    return daemon.get("/health").json()


def wait_for_gauges(daemon, **gauges):
    def reached():
        now = health(daemon)
        return gauges.items() <= now.items() and now

    return wait_until(reached, gauges)


def wait_for_rest(daemon):
    return wait_for_gauges(daemon, running=0, waiting=0, kv_cache_usage=0)


def connect(daemon, receive_buffer=None):
    client = socket.socket()
    client.settimeout(PATIENCE_S)
    if receive_buffer:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
    client.connect(("127.0.0.1", daemon.port))
    return client


def head(path, *headers, method="POST"):
    return "\r\n".join([f"{method} {path} HTTP/1.1", "Host: localhost", *headers, "", ""]).encode()


def post_bytes(path, **fields):
    body = json.dumps(body_for(path, **fields)).encode()
    return head(path, f"Content-Length: {len(body)}") + body


def send(daemon, path=TEXT, receive_buffer=None, **fields):
    """Returns the socket, with nothing read from it yet."""
    client = connect(daemon, receive_buffer)
    client.sendall(post_bytes(path, **fields))
    return client


def read_reply(client):
    response = http.client.HTTPResponse(client)
    response.begin()
    return Reply(response.status, response.headers, response.read())


def read_to_end(client):
    received = b""
    with contextlib.suppress(ConnectionResetError):
        while more := client.recv(1 << 16):
            received += more
    return received
