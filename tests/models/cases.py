"""The models and prompts whose log-probabilities are compared."""

import json
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

from tests.models import sluice
from tests.models.exact import ExactModel
from tests.support.checkpoints import random_checkpoint

REFERENCES = Path(__file__).with_name("references.json")
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REAL_REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"

# Around the edges of pages, tiles and attention splits, and between them.
LENGTHS = (1, 2, 31, 32, 33, 100, 257, 511, 513, 800, 1025, 1300, 1501, 1537, 1790, 2049, 2100)
N_TOP = 5
# Nearly all of the error comes from keeping keys and values as f16.
TOLERANCE = 0.02
QUANTIZED_TYPES = ("Q8_0", "Q4_0", "Q5_0", "Q4_K", "Q5_K", "Q6_K")

LLAMA3_SCALING = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 512,
}

ODD_SIZES = {
    "hidden_size": 36,
    "intermediate_size": 37,
    "num_attention_heads": 3,
    "num_key_value_heads": 1,
    "rms_norm_eps": 0.1,
}

RANDOM_MODELS = {
    "llama": ("llama", {"num_key_value_heads": 4}),
    "llama3": (
        "llama",
        {"rope_scaling": LLAMA3_SCALING, "head_dim": 32, "tie_word_embeddings": True},
    ),
    "llama-linear-biases": (
        "llama",
        {
            "rope_scaling": {"type": "linear", "factor": 4.0},
            "attention_bias": True,
            "num_key_value_heads": 1,
        },
    ),
    "qwen2": ("qwen2", {"hidden_size": 96, "num_attention_heads": 6, "vocab_size": 288}),
    "qwen3": ("qwen3", {"rms_norm_eps": 1e-6, "tie_word_embeddings": True}),
    # Sizes that the plan pads with zeros. The large epsilon makes its correction show.
    "llama-odd": ("llama", ODD_SIZES | {"attention_bias": True}),
    "qwen3-odd": ("qwen3", ODD_SIZES | {"head_dim": 18, "tie_word_embeddings": True}),
}


def random_model(name):
    family, config = RANDOM_MODELS[name]
    return random_checkpoint(family, seed=list(RANDOM_MODELS).index(name), **config)


def wide_model(family, **config):
    """Wide enough for the K-quants, whose blocks hold 256 weights."""
    return random_checkpoint(
        family, seed=7, **{"hidden_size": 256, "head_dim": 64, "intermediate_size": 512} | config
    )


def random_tokens(length=LENGTHS[-1]):
    return np.random.RandomState(0).randint(0, 256, length).tolist()


def real_model():
    """The folder, downloaded unless the standard cache has it."""
    files = ["config.json", "generation_config.json", "model.safetensors", "tokenizer*.json"]
    return Path(snapshot_download(REAL_MODEL, revision=REAL_REVISION, allow_patterns=files))


def real_tokens(folder, length=LENGTHS[-1]):
    """A chat about a ledger, in which later lines recall earlier ones."""
    random = np.random.RandomState(0)
    boats = ["Heron", "Marigold", "Old Tom", "Patience", "Swift", "Duchess", "Kingfisher", "Ada"]
    loads = ["coal", "timber", "salt", "barley", "slate", "wool", "lime", "iron nails", "cheese"]
    remarks = [
        "The river was high after rain, so the keeper opened the upper sluice by half.",
        "Nobody could say why the toll had gone up, and the crew argued about it until dark.",
        "A rope parted at the lower gate; it took an hour to clear.",
        "Fog lay on the water all morning.",
        "The horse went lame and was changed at the inn.",
    ]
    text = "<|im_start|>user\nRead this lock keeper's ledger and say which boat came most often.\n"
    for day in range(1, 120):
        text += (
            f"Day {day}: the {random.choice(boats)} passed with {random.randint(2, 60)} tons of "
            f"{random.choice(loads)}. {random.choice(remarks) if random.rand() < 0.4 else ''}\n"
        )
    tokens = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
    assert len(tokens) >= length
    return tokens[:length]


def top_of(logprobs):
    """The likeliest tokens of each row, and their log-probabilities."""
    tokens = np.argsort(-logprobs, axis=-1)[:, :N_TOP]
    return tokens, np.take_along_axis(logprobs, tokens, axis=-1)


def stored_top(name):
    stored = json.loads(REFERENCES.read_text())[name]
    return np.array(stored["tokens"]), np.array(stored["logprobs"])


def top_errors(logprobs, top):
    """Rows beyond those given are left out. A NaN comes through, and fails any comparison."""
    tokens, expected = (part[: len(logprobs)] for part in top)
    return np.abs(np.take_along_axis(logprobs, tokens, axis=-1) - expected)


def assert_near_exact(path):
    """The reference backend keeps activations as floats; the CPU's rounds them to eight bits."""
    tokens, lengths = random_tokens(100), range(1, 101, 3)
    top = top_of(ExactModel(path).logprobs(tokens, lengths))
    assert top_errors(sluice.logprobs(path, "reference", tokens, lengths), top).max() < TOLERANCE
    assert top_errors(sluice.logprobs(path, "cpu", tokens, lengths), top).mean() < 0.15


def divergence(logprobs, truth):
    """Mean Kullback-Leibler divergence, in nats."""
    return (np.exp(truth) * (truth - logprobs)).sum(axis=-1).mean()
