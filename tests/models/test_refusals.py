"""A damaged or unsupported model is refused in one line that names the file and the cause."""

import json
import os
import struct

import gguf
import numpy as np
import pytest
import safetensors.numpy

from tests.models import cases, sluice
from tests.support.checkpoints import random_checkpoint

DAMAGE = {
    "truncated": lambda data: data[: len(data) * 2 // 3],
    "empty": lambda _: b"",
    "HTML": lambda _: b"\n<!DOCTYPE html>\n<html><body>Please sign in</body></html>\n",
    "LFS": lambda _: b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 1234\n",
}


def assert_refused(path, *words, culprit=None, line=None):
    named, _, cause = (line or sluice.refusal(path)).partition(": ")
    assert named == str(culprit or path)
    for word in words:
        assert word in cause


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    ("file", "n_parts"),
    [
        ("m.gguf", 1),
        ("m-00002-of-00002.gguf", 2),
        ("model.safetensors", 1),
        ("model-00002-of-00002.safetensors", 2),
        ("model.safetensors.index.json", 2),
        ("config.json", 1),
        ("generation_config.json", 1),
        ("tokenizer.json", 1),
        ("tokenizer_config.json", 1),
    ],
)
def test_damaged_file(tmp_path, file, n_parts, damage):
    model = random_checkpoint()
    model.generation = {"temperature": 0.7}
    if file.endswith(".gguf"):
        path = model.write_gguf(tmp_path / "m.gguf", parts=n_parts)
    else:
        path = model.write_folder(tmp_path, shards=n_parts)
    culprit = tmp_path / file
    culprit.write_bytes(DAMAGE[damage](culprit.read_bytes()))
    assert_refused(path, damage, culprit=culprit)


@pytest.mark.parametrize("damage", ["empty", "HTML", "LFS"])
def test_damaged_template(tmp_path, damage):
    culprit = random_checkpoint().write_folder(tmp_path) / "chat_template.jinja"
    culprit.write_bytes(DAMAGE[damage](b""))
    assert_refused(tmp_path, damage, culprit=culprit)


@pytest.mark.parametrize("file", ["m.gguf", "model.safetensors"])
def test_a_cut_anywhere_is_called_truncated(tmp_path, file):
    model = random_checkpoint()
    path = model.write_gguf(tmp_path / file) if file == "m.gguf" else model.write_folder(tmp_path)
    size = (tmp_path / file).stat().st_size
    for length in np.unique(np.geomspace(1, size - 1, 60).astype(int))[::-1]:
        os.truncate(tmp_path / file, length)
        assert_refused(path, "truncated", culprit=tmp_path / file)


def test_missing_files(tmp_path):
    model = random_checkpoint()
    assert_refused(tmp_path / "nothing.gguf", "No such file")
    assert_refused(tmp_path, "no config.json")

    first = model.write_gguf(tmp_path / "m.gguf", parts=2)
    (second := tmp_path / "m-00002-of-00002.gguf").unlink()
    assert_refused(first, "No such file", culprit=second)
    assert_refused(first.rename(tmp_path / "renamed.gguf"), "split.count 2")

    model.write_folder(tmp_path, shards=2)
    (shard := tmp_path / "model-00001-of-00002.safetensors").unlink()
    assert_refused(tmp_path, "No such file", culprit=shard)
    (tmp_path / "model.safetensors.index.json").unlink()
    assert_refused(tmp_path, "model.safetensors is missing")


def test_other_kinds_of_file(tmp_path):
    random_checkpoint().write_folder(tmp_path)
    assert_refused(tmp_path / "model.safetensors", "not a GGUF", "name its folder")
    os.mkfifo(tmp_path / "pipe")
    assert_refused(tmp_path / "pipe", "not a regular file")
    for version, words in (struct.pack("<I", 4), "version 4"), (struct.pack(">I", 3), "big-endian"):
        (tmp_path / "m.gguf").write_bytes(b"GGUF" + version + bytes(16))
        assert_refused(tmp_path / "m.gguf", words)


def test_a_shard_must_be_in_the_folder(tmp_path):
    index = random_checkpoint().write_folder(tmp_path, shards=2) / "model.safetensors.index.json"
    index.write_text(index.read_text().replace("model-00001", "../model-00001"))
    assert_refused(tmp_path, "not in a file of this folder", culprit=index)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"shape": [2**40, 2**40]}, "impossibly large"),
        ({"shape": [-1, 64]}, "no valid dtype, shape and offsets"),
        ({"shape": [65]}, "does not match its shape"),
        ({"data_offsets": [0, 256]}, "overlap"),
        ({"data_offsets": [2**62, 2**62 + 256]}, "truncated"),
    ],
)
def test_impossible_tensor(tmp_path, change, words):
    file = random_checkpoint().write_folder(tmp_path) / "model.safetensors"
    data = file.read_bytes()
    end = 8 + struct.unpack_from("<Q", data)[0]
    header = json.loads(data[8:end])
    header["model.norm.weight"] |= change
    text = json.dumps(header).encode()
    file.write_bytes(struct.pack("<Q", len(text)) + text + data[end:])
    assert_refused(tmp_path, words, culprit=file)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"model_type": "mamba"}, ["mamba", "llama, qwen2, qwen3"]),
        ({"model_type": None}, ["model_type is missing"]),
        ({"hidden_act": "gelu"}, ["hidden_act", "gelu", "silu"]),
        ({"mlp_bias": True}, ["mlp_bias"]),
        ({"quantization_config": {"quant_method": "awq"}}, ["quantization_config", "awq"]),
        ({"sliding_window": 64}, ["sliding_window = 64"]),
        (
            {"sliding_window": 64, "use_sliding_window": True, "max_window_layers": 1},
            ["sliding_window"],
        ),
        ({"sliding_window": 64, "layer_types": ["sliding_attention"] * 2}, ["sliding_window"]),
        ({"use_sliding_window": True, "max_position_embeddings": 8192}, ["use_sliding_window"]),
        ({"layer_types": ["linear_attention"] * 2}, ["linear_attention"]),
        ({"rope_scaling": {"type": "yarn", "factor": 4}}, ["yarn", "default, linear, llama3"]),
        ({"rope_parameters": {"rope_type": "dynamic"}}, ["dynamic", "default, linear, llama3"]),
        ({"rope_parameters": {"full_attention": {}}}, ["rope_parameters"]),
        ({"rope_scaling": {"rope_type": "llama3"}}, ["rope_scaling.factor is missing"]),
        ({"rope_scaling": "linear"}, ["rope_scaling"]),
        ({"rope_theta": 0}, ["rope_theta", "positive"]),
        ({"partial_rotary_factor": 0.5}, ["partial_rotary_factor"]),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, ["partial_rotary_factor"]),
        ({"head_dim": 13}, ["head size 13"]),
        ({"rope_theta": float("nan")}, ["rope_theta", "not finite"]),
        ({"num_key_value_heads": 3}, ["4 attention heads", "3 key-value heads"]),
        ({"num_attention_heads": 0}, ["num_attention_heads"]),
        ({"hidden_size": "64"}, ["hidden_size"]),
        ({"hidden_size": None}, ["hidden_size is missing"]),
        ({"num_hidden_layers": 2**40}, ["num_hidden_layers"]),
        ({"num_hidden_layers": 3}, ["model.layers.2.input_layernorm.weight is missing"]),
        ({"num_hidden_layers": 1}, ["model.layers.1.input_layernorm.weight", "no use"]),
        ({"intermediate_size": 128}, ["gate_proj.weight is 160 x 64", "128 x 64"]),
        ({"attention_bias": True}, ["q_proj.bias is missing"]),
        ({"eos_token_id": "</s>"}, ["eos_token_id"]),
    ],
    ids=json.dumps,
)
def test_unsupported_config(tmp_path, settings, words):
    model = random_checkpoint()
    model.config |= settings
    assert_refused(model.write_folder(tmp_path), *words)


@pytest.mark.parametrize(
    ("method", "value", "words"),
    [
        ("add_rope_scaling_type", gguf.RopeScalingType.YARN, ["yarn", "none, linear"]),
        ("add_rope_dimension_count", 8, ["rope.dimension_count = 8"]),
        ("add_rope_scaling_factor", float("nan"), ["rope.scaling.factor", "NaN"]),
        ("add_sliding_window", 64, ["sliding_window"]),
        ("add_expert_count", 8, ["expert_count"]),
        ("add_causal_attention", False, ["attention.causal"]),
        ("add_value_length", 32, ["value_length"]),
        ("add_pooling_type", gguf.PoolingType.LAST, ["pooling_type"]),
        ("add_sampling_top_p", 1.5, ["general.sampling.top_p"]),
    ],
)
def test_unsupported_gguf_key(tmp_path, method, value, words):
    path = random_checkpoint().write_gguf(
        tmp_path / "m.gguf", edit=lambda writer: getattr(writer, method)(value)
    )
    assert_refused(path, *words)


def test_unsupported_tensor_types(tmp_path):
    model = cases.random_model("llama")
    path = model.write_gguf(tmp_path / "m.gguf", "Q4_1")
    assert_refused(path, "Q4_1", "F32, F16, BF16, Q8_0, Q4_0, Q5_0, Q4_K, Q5_K, Q6_K")
    model.write_folder(tmp_path)
    doubles = {name: values.astype(np.float64) for name, values in model.weights.items()}
    safetensors.numpy.save_file(doubles, tmp_path / "model.safetensors")
    assert_refused(tmp_path, "F64", "(supported: F32, F16, BF16)")


def test_tensors_and_settings_must_agree(tmp_path):
    model = random_checkpoint(attention_bias=True)
    model.config["attention_bias"] = False
    assert_refused(model.write_folder(tmp_path), "k_proj.bias", "no use")

    model = random_checkpoint()
    del model.weights["lm_head.weight"]
    assert_refused(model.write_folder(tmp_path), "lm_head.weight is missing")

    assert_refused(random_checkpoint(vocab_size=256).write_folder(tmp_path), "260 tokens", "256")


def test_bad_generation_config_and_template(tmp_path):
    model = random_checkpoint()
    model.generation = {"top_p": "0.9"}
    assert_refused(model.write_folder(tmp_path), "generation_config.json", "top_p")
    (tmp_path / "chat_template.jinja").write_text("{{ x }}", encoding="utf-16")
    assert_refused(tmp_path, "chat template", "UTF-8")
