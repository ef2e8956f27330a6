"""Times a server from launch to its first answer, and measures its peak memory.

python3 bench/startup.py build/sluice MODEL [more flags for sluice serve]
"""

import http.client
import json
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

N_RUNS = 5
REQUEST = json.dumps({"prompt": "The capital of France is", "max_tokens": 1})


def launch(binary: str, arguments: list[str]) -> tuple[float, float]:
    """Returns seconds, and megabytes resident."""
    command = [binary, "serve", "--port", "0", "--model", *arguments]
    start = time.monotonic()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            log = ""
            for line in server.stderr:
                log += line
                if "ready after" in line:
                    break
            else:
                sys.exit(log)
            [port] = re.findall(r"listening on http://\S+:(\d+)", log)
            connection = http.client.HTTPConnection("127.0.0.1", int(port))
            connection.request(
                "POST", "/v1/completions", REQUEST, {"Content-Type": "application/json"}
            )
            reply = connection.getresponse()
            body = reply.read().decode()
            seconds = time.monotonic() - start
            if reply.status != 200:
                sys.exit(body)
            status = Path(f"/proc/{server.pid}/status").read_text()
            [kibibytes] = re.findall(r"VmHWM:\s*(\d+)", status)
            return seconds, int(kibibytes) * 1024 / 1e6
        finally:
            server.kill()


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    launch(sys.argv[1], sys.argv[2:])  # warms the page cache
    seconds, megabytes = zip(
        *(launch(sys.argv[1], sys.argv[2:]) for _ in range(N_RUNS)), strict=True
    )
    print(
        f"first answer after {statistics.median(seconds):.2f} s "
        f"({min(seconds):.2f} to {max(seconds):.2f}), peak memory {max(megabytes):.0f} MB"
    )


if __name__ == "__main__":
    main()
