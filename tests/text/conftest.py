from pathlib import Path
from typing import NamedTuple

import pytest
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from tokenizers import Tokenizer

from tests.text.pipelines import GGUF_KEYS, PIPELINES, gguf_keys, write_folder, write_gguf

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CASES = [f"{name}-json" for name in [*PIPELINES, "real"]]
CASES += [f"{name}-gguf" for name in [*GGUF_KEYS, "real"]]


class Case(NamedTuple):
    name: str
    path: Path
    oracle: Tokenizer


@pytest.fixture(scope="session")
def real_folder():
    for name in ("config.json", "tokenizer_config.json", "tokenizer.json"):
        path = try_to_load_from_cache(REAL_MODEL, name) or hf_hub_download(REAL_MODEL, name)
    return Path(path).parent


@pytest.fixture(scope="session", params=CASES)
def case(request, tmp_path_factory):
    """Each pipeline in each format, beside the `tokenizers` object that it must agree with."""
    name, form = request.param.split("-")
    folder = tmp_path_factory.mktemp("tokenizer")
    if name == "real":
        path = request.getfixturevalue("real_folder")
        oracle = Tokenizer.from_file(str(path / "tokenizer.json"))
        keys = {**GGUF_KEYS["smollm"], "bos_token_id": 1, "eos_token_id": 2, "unknown_token_id": 0}
    else:
        oracle = PIPELINES[name]()
        path = write_folder(folder, oracle)
        keys = GGUF_KEYS.get(name)
    if form == "gguf":
        path = write_gguf(folder / "model.gguf", gguf_keys(oracle, **keys))
    return Case(name, path, oracle)
