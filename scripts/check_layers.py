"""Checks the layering of the C and CUDA sources. Run from the repository root."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = ["kernels", "engine", "server"]  # each may include itself and those before it

# What may appear only under the given paths.
CONFINED = {
    r"<microhttpd\.h>": ("server/http/",),
    r"<(cuda|cublas)\w*\.h>": ("kernels/cuda/",),
    r"\b(secure_)?getenv\(": ("server/config",),
    r"\b_?exit\(": ("server/main.c",),
}

# What may not appear under the given paths.
BANNED = {
    r"<(pthread|time|uv)\.h>|clock_now_ns": ("engine/sched/",),
    r"<<<": ("kernels/",),
}


def faults(path: str, line: str) -> Iterator[str]:
    if include := re.match(r'\s*#\s*include "([^"]+)"', line):
        header = include[1]
        allowed = LAYERS[: LAYERS.index(path.split("/")[0]) + 1]
        if header.split("/")[0] not in allowed or ".." in header:
            yield f"{header} is not a path from the root into {', '.join(allowed)}"
    for pattern, places in CONFINED.items():
        if (found := re.search(pattern, line)) and not path.startswith(places):
            yield f"{found[0]} belongs in {' or '.join(places)}"
    for pattern, places in BANNED.items():
        if (found := re.search(pattern, line)) and path.startswith(places):
            yield f"{found[0]} has no place here"


def main() -> int:
    report = [
        f"{path}:{number}: {fault}"
        for layer in LAYERS
        for path in sorted(Path(layer).rglob("*"))
        if path.suffix in {".c", ".h", ".cu", ".cuh"}
        for number, line in enumerate(path.read_text().splitlines(), 1)
        for fault in faults(path.as_posix(), line)
    ]
    sys.stderr.writelines(f"{line}\n" for line in report)
    return 1 if report else 0


if __name__ == "__main__":
    sys.exit(main())
