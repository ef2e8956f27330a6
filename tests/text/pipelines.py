"""Small tokenizers with the pipelines of real models, trained here and saved in both formats."""

import functools
import json

import gguf
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    processors,
    trainers,
)
from tokenizers import pre_tokenizers as pre

from tests.text.samples import corpus

BOS, EOS = "<s>", "</s>"
SPECIAL = ["<unk>", BOS, EOS, "<|im_start|>", "<|im_end|>"]
ORDINARY = ["<think>", "</think>", "<tool_call>"]

GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LLAMA3 = CONTRACTION + (
    r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEKKEN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

GPT4O = TEKKEN.replace(r"]+|[^\r", rf"]+{CONTRACTION}?|[^\r").replace(
    r"]*|\p{N}|", rf"]*{CONTRACTION}?|\p{{N}}{{1,3}}|"
)
DEEPSEEK_CODER = [r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[一-龥\u0800-一가-\ud7ff]+", r"\p{N}"]


def split_bytes(*steps):
    return pre.Sequence([*steps, pre.ByteLevel(add_prefix_space=False, use_regex=False)])


def isolate(*patterns):
    return split_bytes(*(pre.Split(Regex(pattern), "isolated") for pattern in patterns))


@functools.cache
def byte_model():
    """Trained without cutting words, so that merges cross wherever a wrong cut would show."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = split_bytes(pre.Split(Regex(r"[\s\S]{1,60}"), "isolated"))
    trainer = trainers.BpeTrainer(
        vocab_size=2500,
        special_tokens=SPECIAL,
        initial_alphabet=pre.ByteLevel.alphabet(),
        max_token_length=12,
        show_progress=False,
    )
    tokenizer.train_from_iterator(corpus(), trainer)
    model = json.loads(tokenizer.to_str())["model"]
    model["vocab"]["Ġunreachable"] = len(model["vocab"])  # only ignore_merges leads to it
    return model["vocab"], [tuple(merge) for merge in model["merges"]]


@functools.cache
def character_model():
    """With merges listed as `transformers` lists them for a SentencePiece model: every way to cut
    each token in two."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre.Split(Regex(r"▁?[^▁<\n]+|▁+"), "isolated")
    trainer = trainers.BpeTrainer(
        vocab_size=1500,
        special_tokens=SPECIAL + [f"<0x{byte:02X}>" for byte in range(256)],
        limit_alphabet=10_000,
        show_progress=False,
    )
    tokenizer.train_from_iterator(corpus(), trainer)
    trained = tokenizer.get_vocab()
    left_to_bytes = set("\0\n水🦉é")
    kept = [token for token in sorted(trained, key=trained.get) if not set(token) & left_to_bytes]
    vocab = {token: index for index, token in enumerate(kept)}
    learned = kept[len(SPECIAL) + 256 :]
    cuts = [(token[:i], token[i:]) for token in learned for i in range(1, len(token))]
    return vocab, [(left, right) for left, right in cuts if left in vocab and right in vocab]


def finish(tokenizer, adds_bos):
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.add_tokens([added(text) for text in ORDINARY])
    if adds_bos:
        template = processors.TemplateProcessing(
            single=f"{BOS} $A", special_tokens=[(BOS, tokenizer.token_to_id(BOS))]
        )
        tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    return tokenizer


def added(text, **options):
    return AddedToken(text, **{"normalized": False, **options})


def byte_level(pre_tokenizer, normalizer=None, ignore_merges=False, adds_bos=False):
    tokenizer = Tokenizer(models.BPE(*byte_model(), ignore_merges=ignore_merges))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.decoder = decoders.ByteLevel()
    return finish(tokenizer, adds_bos)


def sentencepiece(normalizer=None, pre_tokenizer=None, strips=True, **options):
    options = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True, **options}
    tokenizer = Tokenizer(models.BPE(*character_model(), **options))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", left=int(strips))])
    return finish(tokenizer, adds_bos=True)


def metaspace(scheme, split=False, **options):
    step = pre.Metaspace(prepend_scheme=scheme, split=split)
    return sentencepiece(pre_tokenizer=step, strips=scheme != "never", **options)


PIPELINES = {
    "gpt2": lambda: byte_level(pre.ByteLevel(add_prefix_space=False)),
    "smollm": lambda: byte_level(
        pre.Sequence([pre.Digits(individual_digits=True), pre.ByteLevel(add_prefix_space=False)])
    ),
    "llama3": lambda: byte_level(isolate(LLAMA3), ignore_merges=True, adds_bos=True),
    "tekken": lambda: byte_level(isolate(TEKKEN), ignore_merges=True, adds_bos=True),
    "gpt4o": lambda: byte_level(isolate(GPT4O), ignore_merges=True),
    "deepseek": lambda: byte_level(isolate(*DEEPSEEK_CODER)),
    "olmo": lambda: byte_level(pre.ByteLevel(add_prefix_space=False), normalizers.NFC()),
    "falcon": lambda: byte_level(isolate(r"[\p{P}$+<=>^~|`]+", GPT2, "[0-9]{3}")),
    "default": lambda: byte_level(isolate(r"[\p{P}$+<=>^~|]+", GPT2, r"\p{N}+", "[0-9]{3}")),
    "qwen": lambda: byte_level(isolate(LLAMA3.replace("{1,3}", "")), normalizers.NFC()),
    "llama2": lambda: sentencepiece(
        normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    ),
    "first": lambda: metaspace("first"),
    "always": lambda: metaspace("always"),
    "never": lambda: metaspace("never"),
}

# The pipelines that a GGUF can express, and the keys that do so.
GGUF_KEYS = {
    "gpt2": {"model": "gpt2", "pre": "gpt-2"},
    "smollm": {"model": "gpt2", "pre": "smollm"},
    "llama3": {"model": "gpt2", "pre": "llama-bpe"},
    "tekken": {"model": "gpt2", "pre": "tekken"},
    "gpt4o": {"model": "gpt2", "pre": "gpt-4o"},
    "deepseek": {"model": "gpt2", "pre": "deepseek-coder"},
    "olmo": {"model": "gpt2", "pre": "olmo"},
    "falcon": {"model": "gpt2", "pre": "falcon"},
    "default": {"model": "gpt2", "pre": "default"},
    "qwen": {"model": "gpt2", "pre": "qwen2"},
    "llama2": {"model": "llama", "pre": "default"},
    "never": {"model": "llama", "add_space_prefix": False},
}


def write_folder(folder, tokenizer, **config):
    """`tokenizer` is a Tokenizer or the contents of its file."""
    document = tokenizer if isinstance(tokenizer, dict) else json.loads(tokenizer.to_str())
    files = {
        "config.json": {},
        "tokenizer.json": document,
        "tokenizer_config.json": {"bos_token": BOS, "eos_token": EOS, **config},
    }
    folder.mkdir(exist_ok=True)
    for name, contents in files.items():
        (folder / name).write_text(json.dumps(contents))
    return folder


def gguf_keys(tokenizer, **keys):
    """What a converter would write under tokenizer.ggml."""
    document = json.loads(tokenizer.to_str())
    tokens = [tokenizer.id_to_token(index) for index in range(tokenizer.get_vocab_size())]
    kinds = gguf.TokenType
    types = [kinds.NORMAL] * len(tokens)
    for token in document["added_tokens"]:
        types[token["id"]] = kinds.CONTROL if token["special"] else kinds.USER_DEFINED
    if keys["model"] == "llama":
        first_byte = tokens.index("<0x00>")
        types[first_byte : first_byte + 256] = [kinds.BYTE] * 256
        types[tokens.index("<unk>")] = kinds.UNKNOWN
        model = {"scores": [-float(index) for index in range(len(tokens))]}
    else:
        model = {"merges": [" ".join(merge) for merge in document["model"]["merges"]]}
    ids = {"bos_token_id": tokenizer.token_to_id(BOS), "eos_token_id": tokenizer.token_to_id(EOS)}
    return {"tokens": tokens, "token_type": [int(kind) for kind in types], **model, **ids, **keys}


def write_gguf(path, keys):
    """A key whose value is None is left out."""
    writer = gguf.GGUFWriter(path, "llama")
    for name, value in keys.items():
        if value is not None:
            kind = gguf.GGUFValueType.get_type(value)
            writer.add_key_value(f"tokenizer.ggml.{name}", value, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
