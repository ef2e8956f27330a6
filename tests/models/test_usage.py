"""Chat template, stop tokens and default sampling."""

import codecs
import json

import pytest

from tests.models import cases, sluice
from tests.support.checkpoints import CHATML, Vocabulary, random_checkpoint

OPENAI_SAMPLING = {"temperature": 1, "top_p": 1, "top_k": 0, "min_p": 0, "repetition_penalty": 1}


def test_real_model():
    folder = cases.real_model()
    info = sluice.describe(folder)
    template = json.loads((folder / "tokenizer_config.json").read_text())["chat_template"]
    assert info.pop("matrices") == ["BF16"] * (1 + 30 * 7)
    assert info == {
        "architecture": "llama",
        "vocabulary_size": 49152,
        "trained_context": 8192,
        "chat_template": template,
        "stop_tokens": [2],
        "sampling": OPENAI_SAMPLING,
    }


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (CHATML, CHATML),
        (None, None),
        ([{"name": "tool_use", "template": "a"}, {"name": "default", "template": "é"}], "é"),
        ([{"name": "rag", "template": "a"}], None),
    ],
)
def test_template_in_tokenizer_config(tmp_path, given, expected):
    folder = random_checkpoint(template=given).write_folder(tmp_path)
    assert sluice.describe(folder)["chat_template"] == expected


def test_template_file_beats_tokenizer_config(tmp_path):
    folder = random_checkpoint().write_folder(tmp_path)
    (folder / "chat_template.jinja").write_text("{{ 'é' }}\n", encoding="utf-8-sig")
    assert sluice.describe(folder)["chat_template"] == "{{ 'é' }}\n"


def test_default_template_of_a_gguf(tmp_path):
    named = [{"name": "tool_use", "template": "a"}, {"name": "default", "template": "b"}]
    path = random_checkpoint(template=named).write_gguf(tmp_path / "m.gguf")
    assert sluice.describe(path)["chat_template"] == "b"


def test_files_saved_on_windows(tmp_path):
    model = random_checkpoint()
    model.generation = {"temperature": 0.5}
    folder = model.write_folder(tmp_path, shards=2)
    clean = sluice.describe(folder)
    for file in folder.glob("*.json"):
        file.write_bytes(codecs.BOM_UTF8 + file.read_bytes().replace(b"\n", b"\r\n") + b"\r\n\r\n")
    assert sluice.describe(f"{folder}/") == clean


VOCABULARY = Vocabulary(special=("</s>", "<|endoftext|>", "<|im_start|>", "<|im_end|>"), eos="</s>")
EOS, END_OF_TEXT, _, END_OF_TURN = map(VOCABULARY.id, VOCABULARY.special)


@pytest.mark.parametrize(
    ("in_config", "in_generation", "template", "expected"),
    [
        (None, None, None, {EOS}),
        ([7, 8], None, None, {EOS, 7, 8}),
        (7, 9, None, {EOS, 9}),
        (7, [9, 9, -1, 10**6], None, {EOS, 9}),
        (None, None, CHATML, {EOS, END_OF_TURN}),
    ],
)
def test_stop_tokens_of_a_folder(tmp_path, in_config, in_generation, template, expected):
    model = random_checkpoint(vocabulary=VOCABULARY, template=template, eos_token_id=in_config)
    model.generation = {"eos_token_id": in_generation}
    assert sorted(sluice.describe(model.write_folder(tmp_path))["stop_tokens"]) == sorted(expected)


def test_stop_tokens_of_a_gguf_include_those_it_leaves_out(tmp_path):
    def edit(writer):
        writer.add_eot_token_id(7)
        writer.add_eom_token_id(8)

    path = random_checkpoint(vocabulary=VOCABULARY).write_gguf(tmp_path / "m.gguf", edit=edit)
    assert set(sluice.describe(path)["stop_tokens"]) == {EOS, END_OF_TEXT, END_OF_TURN, 7, 8}


def test_default_sampling(tmp_path):
    model = random_checkpoint()
    model.generation = {
        "temperature": 0.6,
        "top_p": 0.95,
        "top_k": 20,
        "min_p": 0.05,
        "repetition_penalty": 1.1,
    }
    for path in model.write_folder(tmp_path), model.write_gguf(tmp_path / "m.gguf"):
        assert sluice.describe(path)["sampling"] == model.generation


@pytest.mark.parametrize(
    ("generation", "changes"),
    [
        ({"top_k": -1, "top_p": None, "temperature": 1}, {}),
        ({"do_sample": False, "temperature": 0.7}, {"temperature": 0}),
        ({"temperature": 1e-6}, {"temperature": 0}),
    ],
)
def test_other_spellings_of_sampling(tmp_path, generation, changes):
    model = random_checkpoint()
    model.generation = generation
    assert sluice.describe(model.write_folder(tmp_path))["sampling"] == OPENAI_SAMPLING | changes
