"""Runs a real daemon on a free loopback port.

with Daemon("--model", folder) as daemon:
    reply = daemon.post("/v1/completions", {"prompt": [1, 2, 3]})
    assert reply.status == 200, daemon.log()
"""

import http.client
import json
import os
import re
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("BUILD", "build")
SLUICE = BUILD / "sluice"
PATIENCE_S = 120
DOWNLOAD_PATIENCE_S = 1800


def wait_until(condition, what, timeout_s=PATIENCE_S):
    """Returns the first true value of condition()."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.005)
    return value


def environment(extra=None):
    """This process's environment, without settings that a developer may have exported."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("SLUICE_")}
    return kept | {name: str(value) for name, value in (extra or {}).items()}


def run_sluice(*arguments, env=None, binary=SLUICE):
    """Runs a command that is expected to end by itself."""
    return subprocess.run(
        [binary, *map(str, arguments)],
        env=environment(env),
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
    )


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        return json.loads(self.body.decode())

    def chunks(self):
        """The JSON events of a stream, which must be well formed and whole."""
        *events, rest = self.body.decode().split("\n\n")
        *events, last = [event for event in events if not event.startswith(":")]
        assert (last, rest) == ("data: [DONE]", "")
        assert all(event.startswith("data: ") and len(event.splitlines()) == 1 for event in events)
        return [json.loads(event.removeprefix("data: ")) for event in events]


class Daemon:
    """`sluice serve` with these arguments. It is healthy on return, unless `wait` is false."""

    def __init__(self, *arguments, binary=SLUICE, env=None, wait=True, launcher=()):
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the daemon)
        self.process = subprocess.Popen(
            [*launcher, binary, "serve", "--port", "0", *map(str, arguments)],
            env=environment(env),
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
        )
        try:
            self.port = int(self.wait_for_log(r"listening on http://\S+:(\d+)\n")[1])
            self.url = f"http://127.0.0.1:{self.port}"
            if wait:
                self.wait_for_log("ready after", DOWNLOAD_PATIENCE_S)
                assert self.get("/health").status == 200, self.log()
        except BaseException:
            self.kill()
            raise

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        """A daemon that the test has not waited for must still be alive, and stop cleanly."""
        try:
            if kind is None and self.process.returncode is None:
                assert self.stop() == 0, self.log()
        finally:
            self.kill()

    def log(self):
        descriptor = self._log.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    def wait_for_log(self, pattern, timeout_s=PATIENCE_S):
        def search():
            alive = self.process.poll() is None
            match = re.search(pattern, self.log())
            assert match or alive, f"exit status {self.process.returncode}:\n{self.log()}"
            return match

        return wait_until(search, f"{pattern!r} in the log", timeout_s)

    def stop(self, number=signal.SIGTERM):
        """Returns the exit status."""
        self.process.send_signal(number)
        return self.process.wait(PATIENCE_S)

    def kill(self):
        self.process.kill()
        self.process.wait()
        self._log.close()

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_S)

    def request(self, method, path, body=None):
        connection = self.connect()
        try:
            connection.request(method, path, body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())
        finally:
            connection.close()

    def get(self, path):
        return self.request("GET", path)

    def post(self, path, body):
        """`body` is bytes, or a value to send as JSON."""
        return self.request("POST", path, body if isinstance(body, bytes) else json.dumps(body))

    def client(self):
        """The official client, without the retries that would hide a failure."""
        import openai

        return openai.OpenAI(
            base_url=f"{self.url}/v1",
            api_key="none",
            max_retries=0,
            timeout=PATIENCE_S,
            http_client=openai.DefaultHttpxClient(trust_env=False),
        )
