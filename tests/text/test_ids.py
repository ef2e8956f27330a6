"""Ids and decoded text equal those of the `tokenizers` package."""

import json
import random
import re
import unicodedata
from pathlib import Path

import pytest
from tokenizers import Regex, Tokenizer, normalizers, processors
from tokenizers import pre_tokenizers as pre

from tests.text import pipelines, tool
from tests.text.pipelines import BOS, EOS, ORDINARY, PIPELINES, SPECIAL, added, write_folder
from tests.text.samples import SAMPLES, corpus, random_texts

MARKERS = [*SPECIAL, *ORDINARY, "<|im_", "end|>", " unreachable"]
TEXTS = [*SAMPLES, "".join(corpus()[-3:]), *random_texts(400, MARKERS)]


def test_encoding(case):
    tool.assert_same_ids(case.path, case.oracle, TEXTS)


def test_decoding(case):
    encoded = [case.oracle.encode(text, add_special_tokens=False).ids for text in TEXTS[:100]]
    replies = tool.replies(case.path, [{"ids": ids} for ids in encoded])
    expected = [case.oracle.decode(ids, skip_special_tokens=False) for ids in encoded]
    assert [reply["text"] for reply in replies] == expected


def test_ids_outside_the_vocabulary_decode_to_nothing(case):
    ids = [-1, case.oracle.get_vocab_size(), 2**31 - 1]
    assert tool.replies(case.path, [{"ids": ids}]) == [{"text": ""}]


def test_random_bytes_decode_as_in_python(tmp_path):
    rng = random.Random(6)
    oracle = PIPELINES["never"]()
    first = oracle.token_to_id("<0x00>")
    pool = [*range(0x7E, 0x100), *range(0x80, 0xC0), *b"\xe0\xed\xf0\xf4" * 8]
    samples = [bytes(rng.choices(pool, k=rng.randint(1, 30))) for _ in range(1000)]
    requests = [{"ids": [first + byte for byte in sample]} for sample in samples]
    decoded = [reply["text"] for reply in tool.replies(write_folder(tmp_path, oracle), requests)]
    assert decoded == [sample.decode(errors="replace") for sample in samples]


def test_description(case):
    names = ["<|im_end|>", "<think>", "<|im_end|", "<|im_end|>x", "the", ""]
    description, *found = tool.ask(case.path, [{"find": name} for name in names])
    tokens = case.oracle.get_added_tokens_decoder()
    ids = {token.content: index for index, token in tokens.items()}
    assert [reply["id"] for reply in found] == [ids.get(name, -1) for name in names]
    assert description["special"] == sorted(i for i, token in tokens.items() if token.special)
    assert description["size"] == case.oracle.get_vocab_size()
    assert (description["bos"], description["eos"]) == (1, 2)


def test_a_raw_prompt_has_one_bos(case):
    tool.assert_same_ids(case.path, case.oracle, ["Hi", "", f" {BOS}Hi"], add_special=True)
    framed = tool.encode(case.path, f"{BOS}Hi", add_special=True)
    assert framed == case.oracle.encode(f"{BOS}Hi", add_special_tokens=False).ids


def test_spaces_after_a_special_token(case):
    texts = [f"{a}<|im_end|>{' ' * n}{b}" for a in ("", "a ") for n in range(3) for b in ("", "Hi")]
    tool.assert_same_ids(case.path, case.oracle, texts)


def test_long_runs(case):
    tool.assert_same_ids(case.path, case.oracle, ["q" * 150_000, "\n" * 50_000, " " * 50_000 + "x"])


@pytest.mark.parametrize("name", ["smollm", "qwen", "tekken", "llama2"])
def test_runs_that_quadratic_time_would_never_finish(name, tmp_path):
    path = write_folder(tmp_path, PIPELINES[name]())
    texts = [unit * 400_000 + "1" for unit in ("Q", " ", "<|", "\u0301\u0323")]
    ids = tool.encode_all(path, texts)
    if name == "qwen":
        texts[-1] = "\u0323" * 400_000 + "\u0301" * 400_000 + "1"
    decoded = [reply["text"] for reply in tool.replies(path, [{"ids": each} for each in ids])]
    assert [a == b for a, b in zip(decoded, texts, strict=True)] == [True] * len(texts)


def test_min_tokens_is_a_useful_lower_bound(case):
    longest = max(case.oracle.get_vocab().values(), key=lambda i: len(case.oracle.id_to_token(i)))
    units = [case.oracle.decode([longest], skip_special_tokens=False), " ", "=", "\u212a"]
    for reply in tool.replies(case.path, [{"text": unit * 3000} for unit in units]):
        assert 0 < reply["min_tokens"] <= len(reply["ids"])


BEHAVIORS = ["isolated", "removed", "contiguous", "merged_with_previous", "merged_with_next"]
STEPS = {
    **{name: pre.Split(Regex(r"[aeiou\s]"), name) for name in BEHAVIORS},
    **{f"inverted_{name}": pre.Split(Regex(r"\p{L}{1,2}"), name, True) for name in BEHAVIORS},
    "string": pre.Split(".", "isolated"),
    "empty_matches": pre.Split(Regex(r"(?=(\d{3})+(?!\d))|e*"), "isolated"),
    "line_ends": pre.Split(Regex(r"\s+$"), "isolated"),
    "digits": pre.Digits(individual_digits=False),
    "punctuation": pre.Punctuation("contiguous"),
}
VARIANTS = {
    **{
        name: lambda step=step: pipelines.byte_level(pipelines.split_bytes(step))
        for name, step in STEPS.items()
    },
    "prefix_space": lambda: pipelines.byte_level(pre.ByteLevel(add_prefix_space=True)),
    "metaspace_split": lambda: pipelines.metaspace("always", split=True),
    "metaspace_after_split": lambda: pipelines.sentencepiece(
        pre_tokenizer=pre.Sequence([pre.Digits(), pre.Metaspace(prepend_scheme="first")])
    ),
    "fused_unknown": lambda: pipelines.metaspace("first", byte_fallback=False),
    "single_unknown": lambda: pipelines.metaspace("first", byte_fallback=False, fuse_unk=False),
    "no_unknown": lambda: pipelines.metaspace("first", byte_fallback=False, unk_token=None),
    "deleting": lambda: pipelines.byte_level(pre.ByteLevel(), normalizers.Replace("e", "")),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_rarer_steps(name, tmp_path):
    oracle = VARIANTS[name]()
    tool.assert_same_ids(write_folder(tmp_path, oracle), oracle, TEXTS[:200])


def test_a_pattern_that_outgrows_the_jit_stack(tmp_path):
    oracle = pipelines.byte_level(pipelines.isolate(r"(?:\p{L}\p{M}*| )+"))
    tool.assert_same_ids(write_folder(tmp_path, oracle), oracle, ["ab " * 20_000])


def test_every_documented_gguf_name_loses_no_text(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "tokenizers.md").read_text(encoding="utf-8")
    rows = manual.split("| `tokenizer.ggml.pre` |")[1].split("\n\n")[0].splitlines()[2:]
    names = [name for row in rows for name in re.findall("`(.+?)`", row.split("|")[1])]
    assert "deepseek-llm" in names
    keys = pipelines.gguf_keys(PIPELINES["gpt2"](), model="gpt2")
    text = " ".join(SAMPLES[2:8])
    for name in names:
        path = pipelines.write_gguf(tmp_path / "model.gguf", {**keys, "pre": name})
        assert tool.replies(path, [{"ids": tool.encode(path, text)}]) == [{"text": text}], name


@pytest.mark.parametrize("name", ["qwen", "llama2", "first"])
@pytest.mark.parametrize("normalized", [False, True])
def test_added_token_options(name, normalized, tmp_path):
    options = {
        "[L]": {"lstrip": True},
        "[R]": {"rstrip": True},
        "[LR]": {"lstrip": True, "rstrip": True, "special": True},
        "word": {"single_word": True},
        "e\u0301!": {},
        "two words": {},
        "\t\t": {},
        "\t\t\t": {},
        "<think>ing": {},
    }
    oracle = PIPELINES[name]()
    oracle.add_tokens([added(text, normalized=normalized, **options[text]) for text in options])
    texts = random_texts(600, [*options, "é!", "<think>", " word ", "_word", "word²", "Ⓐword"])
    tool.assert_same_ids(write_folder(tmp_path, oracle), oracle, texts)


def test_older_file_layout(tmp_path):
    oracle = PIPELINES["always"]()
    document = json.loads(oracle.to_str())
    model = document["model"]
    model["merges"] = [" ".join(pair) for pair in model["merges"]]
    del model["type"], model["ignore_merges"], document["pre_tokenizer"]["prepend_scheme"]
    document["pre_tokenizer"]["add_prefix_space"] = True
    path = write_folder(tmp_path, document, bos_token={"content": BOS})
    tool.assert_same_ids(path, oracle, TEXTS[:100])
    assert tool.describe(path)["bos"] == oracle.token_to_id(BOS)


def test_tokens_that_only_the_config_lists(tmp_path):
    oracle = PIPELINES["qwen"]()
    index = oracle.get_vocab_size()
    listed = {index: {"content": "[late]", "special": True}}
    path = write_folder(tmp_path, oracle, added_tokens_decoder=listed)
    assert tool.encode(path, "[late]") == [index]


def test_framing_options(tmp_path):
    oracle = PIPELINES["gpt2"]()
    bare = oracle.encode("Hi").ids
    keys = pipelines.gguf_keys(oracle, model="gpt2", pre="llama3")
    keys.update(add_bos_token=False, add_eos_token=True)
    by_keys = pipelines.write_gguf(tmp_path / "model.gguf", keys)
    by_config = write_folder(tmp_path / "config", oracle, add_bos_token=True)
    oracle.post_processor = processors.TemplateProcessing(f"$A {EOS}", special_tokens=[(EOS, 2)])
    by_template = write_folder(tmp_path / "template", oracle, add_bos_token=True)
    assert tool.encode(by_keys, "Hi", add_special=True) == [*bare, 2]
    assert tool.encode(by_config, "Hi", add_special=True) == [1, *bare]
    assert tool.encode(by_template, "Hi", add_special=True) == [*bare, 2]


def test_gguf_whose_scores_were_lost(tmp_path):
    oracle = PIPELINES["llama2"]()
    keys = pipelines.gguf_keys(oracle, model="llama", scores=[-1000.0] * oracle.get_vocab_size())
    tool.assert_same_ids(pipelines.write_gguf(tmp_path / "model.gguf", keys), oracle, TEXTS[:100])


def test_gguf_with_a_made_up_merge_and_another_models_eos(tmp_path):
    oracle = PIPELINES["gpt2"]()
    keys = pipelines.gguf_keys(oracle, model="gpt2", pre="gpt-2", eos_token_id=151643)
    keys["merges"].insert(0, "a absent")
    path = pipelines.write_gguf(tmp_path / "model.gguf", keys)
    tool.assert_same_ids(path, oracle, TEXTS[:100])
    assert tool.describe(path)["eos"] == -1


def test_gguf_that_leaves_out_the_ids_of_sentencepiece(tmp_path):
    oracle = PIPELINES["llama2"]()
    keys = pipelines.gguf_keys(oracle, model="llama", bos_token_id=None, eos_token_id=None)
    path = pipelines.write_gguf(tmp_path / "model.gguf", keys)
    tool.assert_same_ids(path, oracle, ["Hi"], add_special=True)
    assert tool.describe(path)["eos"] == 2


def test_byte_level_decoding_keeps_a_prefix_space(tmp_path):
    oracle = VARIANTS["prefix_space"]()
    ids = oracle.encode("Hi").ids
    (reply,) = tool.replies(write_folder(tmp_path, oracle), [{"ids": ids}])
    assert reply["text"] == oracle.decode(ids) == " Hi"


def test_nul_in_the_vocabulary(tmp_path):
    document = json.loads(PIPELINES["never"]().to_str())
    document["model"]["vocab"]["\0"] = document["model"]["vocab"].pop("<0x00>")
    oracle = Tokenizer.from_str(json.dumps(document))
    tool.assert_same_ids(write_folder(tmp_path, document), oracle, ["a\0b"])


def test_nfc_of_random_marks(tmp_path):
    rng = random.Random(1)
    characters = [chr(code) for code in range(0x20000)]
    composed = [c for c in characters if unicodedata.normalize("NFD", c) != c and c < "\uac00"]
    marks = [c for c in characters if unicodedata.combining(c)]
    jamo = [*characters[0x1100:0x1200], "\uac00", "\uac01"]
    pools = [composed, [unicodedata.normalize("NFD", c) for c in composed], marks, jamo]
    texts = ["".join(rng.choice(rng.choice(pools)) for _ in range(300)) for _ in range(100)]
    oracle = PIPELINES["qwen"]()
    tool.assert_same_ids(write_folder(tmp_path, oracle), oracle, texts)


@pytest.mark.full
@pytest.mark.parametrize("name", ["qwen", "tekken"])
def test_every_character(name, tmp_path):
    codes = [*range(0xD800), *range(0xE000, 0x33500), *range(0xE0000, 0xE0200)]
    # Each neighbour has a merge with any byte, so a wrong cut on either side changes the ids.
    document = json.loads(PIPELINES[name]().to_str())
    vocab = {letter: index for index, letter in enumerate(pre.ByteLevel.alphabet())}
    merges = [[left, right] for left in "aA1!ĉ" for right in list(vocab)]
    vocab.update({"".join(pair): 256 + index for index, pair in enumerate(merges)})
    document["model"].update(vocab=vocab, merges=merges)
    document.update(added_tokens=[], post_processor=None)
    oracle = Tokenizer.from_str(json.dumps(document))
    probes = [f"a{c} A{c}a 1{c} !{c} \t{c} \u0345{c}\u0334 " for c in map(chr, codes)]
    texts = ["".join(probes[start : start + 8]) for start in range(0, len(probes), 8)]
    tool.assert_same_ids(write_folder(tmp_path, document), oracle, texts)
