"""Our tokenizer, reached through tests/tools/tokenize."""

import json
import os
import subprocess
from pathlib import Path

PROGRAM = Path(__file__).parents[2] / os.environ.get("BUILD", "build") / "tests/tools/tokenize"


def ask(model, requests=()):
    """The tokenizer's description, then one reply for each request."""
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    result = subprocess.run(
        [PROGRAM, model], input=lines, stdout=subprocess.PIPE, text=True, timeout=120, check=True
    )
    return [json.loads(line) for line in result.stdout.splitlines()]


def describe(model):
    return ask(model)[0]


def replies(model, requests):
    description, *rest = ask(model, requests)
    assert "error" not in description, description["error"]
    assert len(rest) == len(requests)
    return rest


def encode_all(model, texts, **options):
    answers = replies(model, [{"text": text, **options} for text in texts])
    assert not [answer["error"] for answer in answers if "error" in answer]
    return [answer["ids"] for answer in answers]


def encode(model, text, **options):
    return encode_all(model, [text], **options)[0]


def assert_same_ids(model, oracle, texts, add_special=False):
    for text, ids in zip(texts, encode_all(model, texts, add_special=add_special), strict=True):
        expected = oracle.encode(text, add_special_tokens=add_special).ids
        same = ids == expected  # pytest would take minutes to explain two long lists
        assert same, f"{text[:200]!a}: {ids[:60]}, not {expected[:60]}"
