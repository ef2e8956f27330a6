"""sluice-synth, judged by the gguf package and by serving what it writes."""

import math

import gguf
import numpy as np
import pytest

from tests.support.daemon import BUILD, Daemon, run_sluice

TYPES = ["q4_k_m", "f32", "f16", "bf16", "q8_0", "q4_0", "q5_0", "q4_k", "q5_k", "q6_k"]


def run_synth(*arguments):
    return run_sluice(*arguments, binary=BUILD / "sluice-synth")


def synthesize(path, *arguments):
    ended = run_synth(*arguments, path)
    assert ended.returncode == 0, ended.stderr
    return path


def decode(tensor):
    return gguf.dequantize(tensor.data, tensor.tensor_type)


@pytest.mark.parametrize("kind", TYPES)
def test_every_type_decodes_to_weights_of_a_sane_size(tmp_path, kind):
    tensors = gguf.GGUFReader(synthesize(tmp_path / "model.gguf", "tiny", kind)).tensors
    matrices = [tensor for tensor in tensors if len(tensor.shape) == 2]
    expected = {"Q4_K", "Q6_K"} if kind == "q4_k_m" else {kind.upper()}
    assert {tensor.tensor_type.name for tensor in matrices} == expected
    for tensor in matrices:
        weights = decode(tensor)
        gain = 1 if tensor.name.startswith("blk.") else 2
        assert weights.std() * math.sqrt(weights.shape[1]) == pytest.approx(gain, rel=0.05)


def test_the_seed_alone_decides_the_bytes(tmp_path):
    first, again, other = (
        synthesize(tmp_path / "model.gguf", "--seed", seed, "tiny", "q8_0").read_bytes()
        for seed in (1, 1, 2)
    )
    assert first == again != other


@pytest.mark.full
def test_a_real_shape_has_its_parameters_and_no_two_rows_alike(tmp_path):
    reader = gguf.GGUFReader(synthesize(tmp_path / "model.gguf", "smollm2-135m", "q4_k_m"))
    assert sum(tensor.n_elements for tensor in reader.tensors) == 134_515_008
    embeddings = decode(reader.tensors[0])
    assert len(np.unique(embeddings, axis=0)) == len(embeddings)


@pytest.mark.parametrize("shape", ["tiny", "smollm2-135m", "qwen3-0.6b"])
def test_a_model_chats_with_sane_logits(tmp_path, shape):
    model = synthesize(tmp_path / "model.gguf", "--layers", 2, shape, "q4_k_m")
    with Daemon("--model", model, "--backend", "cpu") as daemon:
        text = "a be \t café 漢字\x7f"
        tokens = daemon.post("/tokenize", {"prompt": text}).json()["tokens"]
        assert tokens[:2] == [ord("a"), 256 + 26 + 26 + 4]  # " be" follows " z" and " az"
        assert daemon.post("/detokenize", {"tokens": tokens}).json()["prompt"] == text
        request = {"messages": [{"role": "user", "content": text}], "max_tokens": 4}
        request |= {"logprobs": True, "top_logprobs": 1, "seed": 1}
        choice = daemon.post("/v1/chat/completions", request).json()["choices"][0]
        best = [entry["top_logprobs"][0]["logprob"] for entry in choice["logprobs"]["content"]]
        assert len(best) == 4
        assert all(-7 < logprob < -0.1 for logprob in best)
    model.unlink()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["huge", "q8_0", "model.gguf"], "unknown shape 'huge'; known are tiny"),
        (["tiny", "q3", "model.gguf"], "unknown type 'q3'; known are Q4_K_M"),
        (["--layers", "9999", "tiny", "q8_0", "model.gguf"], "1 to 256 layers"),
        (["--layers", "two", "tiny", "q8_0", "model.gguf"], "usage:"),
        (["tiny", "q8_0", "missing/model.gguf"], "No such file or directory"),
    ],
)
def test_bad_arguments_are_named(tmp_path, arguments, message):
    ended = run_synth(*arguments[:-1], tmp_path / arguments[-1])
    assert ended.returncode == 1
    assert message in ended.stderr
    assert not list(tmp_path.iterdir())
