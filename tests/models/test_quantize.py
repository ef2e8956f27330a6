"""--quantize, from the choice of formats to the answers."""

from collections import Counter

import numpy as np
import pytest

from tests.models import cases, sluice

TOKENS, LENGTHS = cases.random_tokens(60), range(1, 61)


@pytest.mark.parametrize(
    ("quantize", "config", "formats"),
    [
        ("none", {}, {"BF16": 16}),
        ("q8_0", {}, {"Q8_0": 16}),
        ("q4_k_m", {}, {"Q4_K": 13, "Q6_K": 3}),
        ("q4_k_m", {"tie_word_embeddings": True}, {"Q4_K": 12, "Q6_K": 3}),
        ("q4_k_m", {"intermediate_size": 96}, {"Q4_K": 12, "Q6_K": 2, "Q5_0": 1, "Q8_0": 1}),
        ("q4_k_m", {"intermediate_size": 72}, {"Q4_K": 12, "Q6_K": 2, "BF16": 2}),
    ],
)
def test_formats(tmp_path, quantize, config, formats):
    folder = cases.wide_model("llama", **config).write_folder(tmp_path, "BF16")
    assert Counter(sluice.describe(folder, quantize)["matrices"]) == formats


@pytest.mark.parametrize(("quantize", "limit"), [("q8_0", 0.005), ("q4_k_m", 0.6)])
def test_answers_stay_close(tmp_path, quantize, limit):
    folder = cases.wide_model("qwen2").write_folder(tmp_path, "F16")
    truth = sluice.logprobs(folder, "reference", TOKENS, LENGTHS)
    rounded = sluice.logprobs(folder, "reference", TOKENS, LENGTHS, quantize)
    assert 0 < cases.divergence(rounded, truth) < limit


def test_the_container_makes_no_difference(tmp_path):
    model = cases.wide_model("qwen3")
    paths = model.write_folder(tmp_path, "BF16"), model.write_gguf(tmp_path / "m.gguf", "F16")
    folder, gguf = (sluice.logprobs(path, "cpu", TOKENS, LENGTHS, "q4_k_m") for path in paths)
    assert np.array_equal(folder, gguf)


def test_a_quantised_file_is_refused(tmp_path):
    path = cases.random_model("llama").write_gguf(tmp_path / "m.gguf", "Q8_0")
    assert sluice.refusal(path, "q4_k_m").startswith(f"{path}: the file is already quantised")


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e12])
def test_a_weight_that_cannot_be_rounded_is_named(tmp_path, value):
    model = cases.random_model("llama")
    model.weights["model.layers.1.mlp.up_proj.weight"][70, 3] = value
    line = sluice.refusal(model.write_folder(tmp_path), "q8_0")
    assert line.startswith(f"{tmp_path}: tensor model.layers.1.mlp.up_proj.weight holds NaN, or")
