"""Files that llama.cpp wrote, and our errors beside its own. `pytest -s` shows the figures."""

import shutil

import pytest

from tests.models import cases, llama_cpp, sluice
from tests.models.cases import TOLERANCE, top_errors, top_of
from tests.models.exact import ExactModel
from tests.support.checkpoints import FAMILIES

FLOAT_MIXES = ("F32", "F16", "BF16")
MIXES = (*FLOAT_MIXES, "Q8_0", "Q4_0", "Q5_0", "Q4_K_M", "Q5_K_M", "Q6_K")
# On quantised weights both programs round activations to eight bits, in the same blocks. Their
# errors are then two draws from one distribution, and either mean may be the larger by chance.
CHANCE = 1.1


@pytest.mark.parametrize("mix", MIXES)
def test_file_from_llama_quantize_matches_exact_arithmetic(tmp_path, mix):
    source = cases.wide_model("qwen3").write_gguf(tmp_path / "m.gguf")
    cases.assert_near_exact(llama_cpp.quantize(source, mix))


def test_parts_from_llama_gguf_split(tmp_path):
    parts = llama_cpp.split(cases.random_model("llama3").write_gguf(tmp_path / "m.gguf"), 6)
    assert len(parts) == 4
    logprobs = sluice.logprobs(parts[2], "cpu", cases.random_tokens(), cases.LENGTHS)
    assert top_errors(logprobs, cases.stored_top("llama3")).max() < TOLERANCE


@pytest.mark.parametrize("tied", [False, True])
def test_our_mix_picks_the_formats_that_llama_quantize_does(tmp_path, tied):
    model = cases.wide_model(
        "llama", num_hidden_layers=10, intermediate_size=96, tie_word_embeddings=tied
    )
    source = model.write_gguf(tmp_path / "m.gguf")
    theirs = sluice.describe(llama_cpp.quantize(source, "Q4_K_M"))["matrices"]
    assert sluice.describe(source, "q4_k_m")["matrices"] == theirs


@pytest.mark.full
@pytest.mark.parametrize("name", cases.RANDOM_MODELS)
def test_converted_checkpoint_matches_transformers(tmp_path, name):
    import sentencepiece

    folder = cases.random_model(name).write_folder(tmp_path / "folder")
    # The converter takes any SentencePiece vocabulary, but only the byte-level ones that it knows.
    (folder / "tokenizer.json").unlink()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["a a"]),
        model_prefix=folder / "tokenizer",
        model_type="bpe",
        vocab_size=260,
        byte_fallback=True,
        bos_id=-1,
        minloglevel=2,
    )
    converted = llama_cpp.convert(folder, tmp_path / "m.gguf", "F32")
    logprobs = sluice.logprobs(converted, "cpu", cases.random_tokens(), cases.LENGTHS)
    assert top_errors(logprobs, cases.stored_top(name)).max() < TOLERANCE


def assert_no_worse_than_llama_cpp(label, mix, path, tokens, lengths):
    exact = ExactModel(path).logprobs(tokens, lengths)
    top = top_of(exact)
    theirs = top_errors(llama_cpp.logprobs(path, tokens, lengths, exact.shape[1]), top)
    ours = top_errors(sluice.logprobs(path, "cpu", tokens, lengths), top)
    print(
        f"\n{label} {mix}: mean {ours.mean():.4f} (llama.cpp {theirs.mean():.4f}), "
        f"worst {ours.max():.3f} ({theirs.max():.3f})"
    )
    if mix in FLOAT_MIXES:
        assert ours.mean() <= theirs.mean()
        assert ours.max() <= theirs.max()
    else:
        assert ours.mean() <= CHANCE * theirs.mean()
        assert ours.max() <= 2 * theirs.max()


@pytest.mark.full
@pytest.mark.parametrize("mix", MIXES)
@pytest.mark.parametrize("family", FAMILIES)
def test_error_on_a_random_model(tmp_path, family, mix):
    path = llama_cpp.quantize(cases.wide_model(family).write_gguf(tmp_path / "m.gguf"), mix)
    assert_no_worse_than_llama_cpp(family, mix, path, cases.random_tokens(1600), range(1, 1601, 5))


@pytest.fixture(scope="module")
def real_gguf(tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    yield llama_cpp.convert(cases.real_model(), folder / "m.gguf", "BF16")
    shutil.rmtree(folder)


@pytest.mark.full
def test_converted_real_model_matches_transformers(real_gguf):
    folder = cases.real_model()
    logprobs = sluice.logprobs(real_gguf, "cpu", cases.real_tokens(folder), cases.LENGTHS)
    assert top_errors(logprobs, cases.stored_top(cases.REAL_MODEL)).max() < TOLERANCE
    assert sluice.describe(real_gguf)["chat_template"] == sluice.describe(folder)["chat_template"]


@pytest.mark.full
@pytest.mark.parametrize("mix", ["BF16", "Q8_0", "Q4_K_M"])
def test_error_on_the_real_model(real_gguf, mix):
    path, tokens = llama_cpp.quantize(real_gguf, mix), cases.real_tokens(cases.real_model(), 600)
    assert_no_worse_than_llama_cpp("SmolLM2", mix, path, tokens, range(1, 601, 2))


def assert_as_good_as_llama_quantize(label, mix, source, tokens):
    lengths = range(2, len(tokens) + 1, 2)
    truth = sluice.logprobs(source, "cpu", tokens, lengths)
    ours = cases.divergence(sluice.logprobs(source, "cpu", tokens, lengths, mix.lower()), truth)
    their_file = llama_cpp.quantize(source, mix)
    theirs = cases.divergence(sluice.logprobs(their_file, "cpu", tokens, lengths), truth)
    print(f"\n{label} {mix}: divergence {ours:.4f} (llama-quantize {theirs:.4f})")
    assert ours <= CHANCE * theirs


@pytest.mark.parametrize("mix", ["Q8_0", "Q4_K_M"])
def test_our_quantiser_on_a_random_model(tmp_path, mix):
    source = cases.wide_model("llama").write_gguf(tmp_path / "m.gguf")
    assert_as_good_as_llama_quantize("llama", mix, source, cases.random_tokens())


@pytest.mark.full
@pytest.mark.parametrize("mix", ["Q8_0", "Q4_K_M"])
def test_our_quantiser_on_the_real_model(real_gguf, mix):
    tokens = cases.real_tokens(cases.real_model(), 1000)
    assert_as_good_as_llama_quantize("SmolLM2", mix, real_gguf, tokens)
