"""Log-probabilities against transformers and against exact arithmetic."""

import json

import gguf
import numpy as np
import pytest

from tests.models import cases, sluice
from tests.models.cases import LENGTHS, TOLERANCE, top_errors, top_of
from tests.models.exact import ExactModel
from tests.models.make_references import transformers_logprobs
from tests.support.checkpoints import FAMILIES

TOKENS = cases.random_tokens()
SHORT = LENGTHS[:6]


def assert_matches(name, path, backend="cpu", lengths=LENGTHS):
    logprobs = sluice.logprobs(path, backend, TOKENS, lengths)
    assert top_errors(logprobs, cases.stored_top(name)).max() < TOLERANCE


@pytest.mark.parametrize("backend", sluice.BACKENDS)
@pytest.mark.parametrize("name", cases.RANDOM_MODELS)
def test_folder_matches_transformers(tmp_path, name, backend):
    assert_matches(name, cases.random_model(name).write_folder(tmp_path), backend)


@pytest.mark.parametrize(("backend", "lengths"), [("cpu", LENGTHS), ("reference", SHORT)])
@pytest.mark.parametrize("name", cases.RANDOM_MODELS)
def test_gguf_matches_transformers(tmp_path, name, backend, lengths):
    assert_matches(name, cases.random_model(name).write_gguf(tmp_path / "m.gguf"), backend, lengths)


@pytest.mark.parametrize(
    ("backend", "lengths"),
    [
        ("cpu", LENGTHS),
        ("reference", LENGTHS[:2]),
        pytest.param("reference", LENGTHS[:14], marks=pytest.mark.full),
    ],
    ids=["cpu", "reference-short", "reference-long"],
)
def test_real_model_matches_transformers(backend, lengths):
    folder = cases.real_model()
    logprobs = sluice.logprobs(folder, backend, cases.real_tokens(folder), lengths)
    assert top_errors(logprobs, cases.stored_top(cases.REAL_MODEL)).max() < TOLERANCE


@pytest.mark.parametrize("backend", sluice.BACKENDS)
@pytest.mark.parametrize("dtype", ["F32", "F16", "BF16"])
def test_shards_and_splits_in_each_float_type(tmp_path, dtype, backend):
    model = cases.random_model("qwen2")
    assert_matches("qwen2", model.write_folder(tmp_path, dtype, shards=3), backend, SHORT)
    model.write_gguf(tmp_path / "m.gguf", dtype, parts=3)
    for part in "1", "3":
        assert_matches("qwen2", tmp_path / f"m-0000{part}-of-00003.gguf", backend, SHORT)


@pytest.mark.parametrize("dtype", ["F16", "BF16"])
def test_padded_sizes_in_each_float_type(tmp_path, dtype):
    folder = cases.random_model("qwen3-odd").write_folder(tmp_path, dtype)
    assert_matches("qwen3-odd", folder, lengths=SHORT)


@pytest.mark.parametrize("head_size", [4, 20])
def test_padded_heads_in_a_quantised_file(tmp_path, head_size):
    """The rows of Q, K and V are copied as they are; the output projection is rounded again."""
    model = cases.wide_model("qwen2", head_dim=head_size, num_attention_heads=8)
    path = model.write_gguf(tmp_path / "m.gguf", "Q4_0")
    top = top_of(ExactModel(path).logprobs(TOKENS[:100], SHORT))
    assert top_errors(sluice.logprobs(path, "reference", TOKENS, SHORT), top).max() < 0.1


def test_padded_sizes_quantised_while_loading(tmp_path):
    model = cases.wide_model("llama", hidden_size=60, intermediate_size=93, head_dim=12)
    folder = model.write_folder(tmp_path, "BF16")
    floats, rounded = (sluice.logprobs(folder, "cpu", TOKENS, SHORT, q) for q in ("none", "q8_0"))
    assert 0 < cases.divergence(rounded, floats) < 0.02


def test_gguf_that_lists_a_count_for_each_layer(tmp_path):
    model = cases.random_model("qwen2")
    path = model.write_gguf(tmp_path / "m.gguf", edit=lambda w: w.add_head_count_kv([2, 2]))
    assert_matches("qwen2", path, lengths=SHORT)
    path = model.write_gguf(tmp_path / "m.gguf", edit=lambda w: w.add_head_count_kv([2, 1]))
    assert "head_count_kv = [2, 1]" in sluice.refusal(path)


def test_gguf_with_its_own_alignment(tmp_path):
    path = cases.random_model("qwen3").write_gguf(
        tmp_path / "m.gguf", edit=lambda writer: writer.add_custom_alignment(4096)
    )
    assert_matches("qwen3", path)


@pytest.mark.parametrize("name", ["llama3", "llama-linear-biases", "qwen3"])
def test_rope_parameters_layout(tmp_path, name):
    model = cases.random_model(name)
    scaling = model.config.pop("rope_scaling", {"rope_type": "default"})
    model.config["rope_parameters"] = scaling | {"rope_theta": model.config.pop("rope_theta")}
    assert_matches(name, model.write_folder(tmp_path))


@pytest.mark.parametrize("saved_as", [["lm_head"], ["lm_head", "model.embed_tokens"]])
def test_tied_embeddings_are_stored_once(tmp_path, saved_as):
    model = cases.random_model("qwen3")
    table = model.weights.pop("model.embed_tokens.weight")
    model.weights |= {f"{name}.weight": table for name in saved_as}
    for path in model.write_folder(tmp_path), model.write_gguf(tmp_path / "m.gguf"):
        assert len(sluice.describe(path)["matrices"]) == 1 + 2 * 7
        assert_matches("qwen3", path)


def test_an_output_matrix_of_its_own_beats_the_tie(tmp_path):
    model = cases.random_model("qwen3")
    model.weights["lm_head.weight"] = model.weights["model.embed_tokens.weight"].copy()
    model.weights["lm_head.weight"][-1] *= -1
    expected = ExactModel(model.write_gguf(tmp_path / "m.gguf")).logprobs(TOKENS[:100], SHORT)
    actual = sluice.logprobs(model.write_folder(tmp_path), "cpu", TOKENS, SHORT)
    assert np.abs(actual - expected).max() < TOLERANCE


@pytest.mark.parametrize(
    "settings",
    [
        {"sliding_window": 64, "use_sliding_window": False, "max_window_layers": 0},
        {"sliding_window": 64, "use_sliding_window": True, "max_window_layers": 2},
        {"sliding_window": 64, "use_sliding_window": True, "layer_types": ["full_attention"] * 2},
        {"sliding_window": 4096, "use_sliding_window": True, "max_window_layers": 0},
        {"sliding_window": None, "use_sliding_window": True, "max_window_layers": 0},
        {"rope_scaling": None, "quantization_config": None, "partial_rotary_factor": 1.0},
        {"rope_theta": 50000, "hidden_size": 96.0, "hidden_act": "swish", "unheard_of": [1]},
        {"unheard_of": [float("nan"), float("inf")]},
    ],
    ids=json.dumps,
)
def test_settings_that_change_nothing(tmp_path, settings):
    model = cases.random_model("qwen2")
    model.config |= settings
    assert_matches("qwen2", model.write_folder(tmp_path), lengths=SHORT)


def test_saved_frequencies_are_ignored(tmp_path):
    model = cases.random_model("llama")
    model.weights["model.layers.1.self_attn.rotary_emb.inv_freq"] = np.ones(8, np.float32)
    assert_matches("llama", model.write_folder(tmp_path), lengths=SHORT)


def random_blocks(values, kind):
    """Random K-quant blocks, centred on zero and spread like `values`: gguf cannot encode these."""
    if not kind.name.endswith("_K"):
        return gguf.quantize(values, kind)
    block_bytes = gguf.GGML_QUANT_SIZES[kind][1]
    random = np.random.RandomState(abs(values.view(np.int32)[0, 0]))
    blocks = random.randint(0, 256, (values.size // 256, block_bytes), np.uint8)
    units = {"Q4_K": [1, 7.5], "Q5_K": [1, 15.5], "Q6_K": [1]}[kind.name]
    scales = blocks.view(np.float16)[:, slice(-1, None) if kind.name == "Q6_K" else slice(2)]
    scales[:] = units
    scales[:] = np.array(units) * values.std() / gguf.dequantize(blocks, kind).std()
    return blocks.reshape(len(values), -1)


@pytest.mark.parametrize("tensor_type", cases.QUANTIZED_TYPES)
def test_quantized_gguf_matches_exact_arithmetic(tmp_path, tensor_type):
    path = cases.wide_model("llama").write_gguf(
        tmp_path / "m.gguf", tensor_type, encode=random_blocks
    )
    assert set(sluice.describe(path)["matrices"]) == {tensor_type}
    cases.assert_near_exact(path)


@pytest.mark.parametrize("name", cases.RANDOM_MODELS)
def test_exact_arithmetic_matches_transformers(tmp_path, name):
    exact = ExactModel(cases.random_model(name).write_gguf(tmp_path / "m.gguf"))
    assert top_errors(exact.logprobs(TOKENS, LENGTHS), cases.stored_top(name)).max() < 0.001


FAULTS = {
    "other pairing": lambda exact: {"adjacent_pairs": not exact.adjacent_pairs},
    "frequencies 0.1% off": lambda exact: {"frequencies": exact.frequencies * 1.001},
    "slowest pair unscaled": lambda exact: {
        "frequencies": np.append(exact.frequencies[:-1], exact.frequencies[-1] * 8)
    },
    "one key ahead": lambda _: {"is_visible": lambda query, key: key <= query + 1},
    "window of 1,400": lambda _: {"is_visible": lambda q, k: (k <= q) & (k > q - 1400)},
    "a page lost": lambda _: {"is_visible": lambda q, k: (k <= q) & (k // 32 != 33)},
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", ["llama3", "qwen2", "qwen3"])
def test_the_models_are_sharp_enough_to_show_a_fault(tmp_path, name, fault):
    exact = ExactModel(cases.random_model(name).write_gguf(tmp_path / "m.gguf"))
    vars(exact).update(FAULTS[fault](exact))
    logprobs = exact.logprobs(TOKENS[: LENGTHS[13] + 1], LENGTHS[:14])
    assert top_errors(logprobs, cases.stored_top(name)).max() > 2 * TOLERANCE


@pytest.mark.full
@pytest.mark.parametrize("family", FAMILIES)
def test_checkpoint_saved_by_transformers_matches_it_live(tmp_path, family):
    import transformers

    ours = cases.wide_model(family, attention_bias=family == "qwen3").write_folder(tmp_path / "a")
    saved = tmp_path / "b"
    transformers.AutoModelForCausalLM.from_pretrained(ours).save_pretrained(
        saved, max_shard_size="1MB"
    )
    transformers.AutoTokenizer.from_pretrained(ours).save_pretrained(saved)
    assert sluice.describe(saved) == sluice.describe(ours)
    lengths = list(range(1, len(TOKENS), 7))
    expected = transformers_logprobs(saved, TOKENS, lengths)
    for backend in sluice.BACKENDS:
        actual = sluice.logprobs(saved, backend, TOKENS, lengths)
        assert np.abs(actual - expected).max() < 2 * TOLERANCE  # of every token, however unlikely


@pytest.mark.full
def test_real_model_matches_transformers_live():
    folder = cases.real_model()
    tokens, lengths = cases.real_tokens(folder), list(range(3, LENGTHS[-1], 29))
    expected = top_of(transformers_logprobs(folder, tokens, lengths))
    assert top_errors(sluice.logprobs(folder, "cpu", tokens, lengths), expected).max() < TOLERANCE
