"""What is unknown is refused by name, and what is damaged gives an error and never a crash."""

import contextlib
import json
import random

import pytest

from tests.text import pipelines, tool
from tests.text.pipelines import GGUF_KEYS, PIPELINES, gguf_keys, write_folder, write_gguf
from tests.text.samples import SAMPLES

BYTES = {"type": "ByteLevel"}
PATTERN = ("pre_tokenizer", "pretokenizers", 0, "pattern", "Regex")


def put(document, path, value):
    for key in path[:-1]:
        document = document[key]
    document[path[-1]] = value


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        (("model", "type"), "Unigram", 'model "Unigram"'),
        (("model", "dropout"), 0.1, "dropout"),
        (("model", "end_of_word_suffix"), "</w>", "end_of_word_suffix"),
        (("normalizer",), {"type": "Lowercase"}, 'normalizer "Lowercase"'),
        (("normalizer",), {"type": "Replace", "pattern": {"Regex": " +"}}, "Replace"),
        (("normalizer",), {"type": "Sequence", "normalizers": [{"type": "NFC"}] * 9}, "more than"),
        (("pre_tokenizer",), {"type": "Whitespace"}, 'pre-tokenizer "Whitespace"'),
        (("pre_tokenizer",), {"type": "two\nlines"}, '"two?lines"'),
        (("pre_tokenizer",), {"type": "Metaspace", "replacement": "_"}, 'replacement "_"'),
        (("pre_tokenizer", "pretokenizers"), [BYTES, {"type": "Digits"}], '"Digits" after'),
        (("pre_tokenizer", "pretokenizers"), [{"type": "Digits"}] * 20, "more than"),
        (("pre_tokenizer", "pretokenizers", 0, "behavior"), "Odd", 'behavior "Odd"'),
        (PATTERN, "(a", "invalid pre-tokenizer pattern"),
        (PATTERN, r"[\p{L}&&[^a]]", '"&&'),
        (PATTERN, r"\p{Han}+", r'"\p{Han}'),
        (PATTERN, r"\d{1,3}+", '"}+'),
        (PATTERN, r"\w+", r'"\w'),
        (("decoder",), {"type": "WordPiece"}, 'decoder "WordPiece"'),
        (("post_processor",), {"type": "BertProcessing"}, 'post-processor "BertProcessing"'),
        (("post_processor", "processors", 1, "special_tokens"), {}, 'unknown token "<s>"'),
        (("model", "vocab"), [], "0 tokens"),
        (("model", "vocab", "a"), -1, "token id -1"),
        (("model", "vocab", "a"), 2**40, f"token id {2**40}"),
        (("model", "vocab", "a"), 3, "two tokens have the id 3"),
        (("model", "vocab", "a" * 5000), 9000, "token 9000 is too long"),
        (("model", "merges"), None, "merges"),
        (("model", "merges", 1), "ab", "merge 2 is not a pair"),
        (("model", "merges", 1), ["a", "absent"], "merge 2 names a token"),
        (("added_tokens", 3, "id"), "3", "added token"),
    ],
)
def test_tokenizer_json(path, value, words, tmp_path):
    document = json.loads(PIPELINES["llama3"]().to_str())
    put(document, path, value)
    error = tool.describe(write_folder(tmp_path, document))["error"]
    assert "tokenizer.json" in error
    assert words in error


def test_folder_without_a_tokenizer(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    assert "no tokenizer.json" in tool.describe(tmp_path)["error"]


@pytest.mark.parametrize(
    ("name", "key", "value", "words"),
    [
        ("qwen", "model", "bert", 'model "bert"'),
        ("qwen", "model", None, "tokenizer.ggml.model is missing"),
        ("qwen", "pre", "future", 'pre-tokenizer "future"'),
        ("qwen", "pre", b"\xffcut\xe2", '"?cut?"'),
        ("qwen", "pre", None, "tokenizer.ggml.pre is missing"),
        ("qwen", "tokens", [1, 2], "tokenizer.ggml.tokens"),
        ("qwen", "merges", None, "tokenizer.ggml.merges"),
        ("qwen", "merges", ["ab"], "merge 1"),
        ("qwen", "token_type", [1], "token_type has 1 items"),
        ("qwen", "eos_token_id", "2", "eos_token_id"),
        ("llama2", "scores", [0.0], "scores has 1 items"),
        ("llama2", "remove_extra_whitespaces", True, "remove_extra_whitespaces"),
    ],
)
def test_gguf(name, key, value, words, tmp_path):
    keys = {**gguf_keys(PIPELINES[name](), **GGUF_KEYS[name]), key: value}
    assert words in tool.describe(write_gguf(tmp_path / "model.gguf", keys))["error"]


def test_a_pattern_that_runs_away_fails_only_that_text(tmp_path):
    path = write_folder(tmp_path, pipelines.byte_level(pipelines.isolate(r"(?:a+)+[bc]")))
    failed, fine = tool.replies(path, [{"text": "x" + "a" * 60}, {"text": "ab"}])
    assert "cannot split" in failed["error"]
    assert not failed["ids"]
    assert fine["ids"]


def survives(path):
    """Whether the model loads. Any crash raises."""
    requests = [{"text": " <s>".join(SAMPLES), "add_special": True}, {"ids": list(range(300))}]
    return "error" not in tool.ask(path, requests)[0]


def small(name):
    tokenizer = json.loads(PIPELINES[name]().to_str())
    tokenizer["model"]["merges"][20:] = []
    return tokenizer


def paths_in(value, path=()):
    if isinstance(value, dict | list):
        for key in list(value if isinstance(value, dict) else range(len(value)))[:10]:
            yield (*path, key)
            yield from paths_in(value[key], (*path, key))


@pytest.mark.parametrize("name", ["llama3", "llama2", "first"])
def test_random_damage_to_json(name, tmp_path):
    rng = random.Random(4)
    intact = json.dumps(small(name))
    paths = list(paths_in(json.loads(intact)))
    junk = [None, True, -1, 0, 70_000, 2**31, 1.5, "", "\0", "é", " ", [], [[]], {}, {"type": 1}]
    outcomes = set()
    for _ in range(60):
        document = json.loads(intact)
        for path in rng.sample(paths, 2):
            with contextlib.suppress(TypeError, LookupError):
                put(document, path, rng.choice(junk))
        outcomes.add(survives(write_folder(tmp_path, document)))
    assert outcomes == {True, False}


@pytest.mark.parametrize("name", ["qwen", "llama2"])
def test_random_damage_to_gguf(name, tmp_path):
    rng = random.Random(5)
    path = write_gguf(tmp_path / "model.gguf", gguf_keys(PIPELINES[name](), **GGUF_KEYS[name]))
    intact = path.read_bytes()
    filled = [at for at, byte in enumerate(intact) if byte >= ord(" ")]  # few are lengths
    outcomes = set()
    for _ in range(60):
        damaged = bytearray(intact)
        for at in rng.sample(filled, rng.choice([1, 3, 50])):
            damaged[at] = rng.randrange(256)
        path.write_bytes(damaged)
        outcomes.add(survives(path))
    assert outcomes == {True, False}
