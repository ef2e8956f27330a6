"""Times loading and encoding on one core, beside the `tokenizers` package.

python -m tests.text.benchmark FOLDER [GGUF]
"""

import argparse
import os
import pydoc_data.topics
import random
import time
import timeit
from pathlib import Path

from tokenizers import Tokenizer

from tests.text import tool

REPEATS = 3


def workloads():
    rng = random.Random(0)
    prose = "".join(pydoc_data.topics.topics.values())[:200_000]
    sources = sorted((Path(__file__).parents[2] / "engine").rglob("*.c"))
    hanzi = [bytes([a, b]).decode("gb2312") for a in range(0xB0, 0xD7) for b in range(0xA1, 0xFF)]
    return {
        "short prose": prose[:2000],
        "prose": prose,
        "code": "".join(path.read_text(encoding="utf-8") for path in sources)[:200_000],
        "random hanzi": "，".join("".join(rng.choices(hanzi, k=9)) for _ in range(5000)),
        "150,000 q": "q" * 150_000,
        "50,000 newlines": "\n" * 50_000,
    }


def best_seconds(function):
    return min(timeit.repeat(function, timer=time.process_time, number=1, repeat=REPEATS))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("gguf", type=Path, nargs="?")
    arguments = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    file = str(arguments.folder / "tokenizer.json")
    print(f"load, tokenizers: {best_seconds(lambda: Tokenizer.from_file(file)) * 1e3:.0f} ms")
    for path in filter(None, [arguments.folder, arguments.gguf]):
        runs = [tool.describe(path) for _ in range(REPEATS)]
        opening, building = (min(run[key] for run in runs) for key in ("file_seconds", "seconds"))
        print(f"load, {path.name}: {opening * 1e3:.0f} ms for the file + {building * 1e3:.0f} ms")
    oracle = Tokenizer.from_file(file)
    for name, text in workloads().items():
        ours = tool.replies(arguments.folder, [{"text": text, "repeat": REPEATS}])[0]["seconds"]
        theirs = best_seconds(lambda text=text: oracle.encode_batch_fast([text]))
        size_mb = len(text.encode()) / 1e6
        print(f"{name:16}{size_mb / ours:7.1f} MB/s, tokenizers{size_mb / theirs:5.1f} MB/s")


if __name__ == "__main__":
    main()
