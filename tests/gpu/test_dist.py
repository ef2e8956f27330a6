"""The bundle of `make dist`, unpacked elsewhere and run with an empty environment."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.daemon import BUILD, ROOT, Daemon

pytestmark = pytest.mark.full

PROGRAMS = ["sluice", "sluice-gpu-check", "sluice-synth"]
GLIBC = re.compile(r"lib(c|m|dl|rt|pthread|resolv)\.so\.\d+")


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    made = run("make", "dist", f"BUILD={BUILD.relative_to(ROOT)}", cwd=ROOT)
    assert made.returncode == 0, made.stderr
    folder = tmp_path_factory.mktemp("some where")
    run("tar", "-xzf", BUILD / "dist/sluice.tar.gz", "-C", folder, check=True)
    return folder / "sluice"


def test_it_is_small_and_holds_no_links(bundle):
    paths = list(bundle.rglob("*"))
    assert sum(path.stat().st_size for path in paths) < 40e6
    assert not any(path.is_symlink() for path in paths)


@pytest.mark.parametrize("program", PROGRAMS)
def test_only_glibc_comes_from_the_system(bundle, program):
    listing = run("ldd", bundle / "bin" / program, check=True).stdout
    libraries = dict(re.findall(r"(\S+) => (.*?)(?: \(0x\w+\))?$", listing, re.MULTILINE))
    assert len(libraries) > 1
    for name, path in libraries.items():
        assert (Path(path).resolve().parent == bundle / "lib") != bool(GLIBC.fullmatch(name)), path


def test_it_makes_a_model_and_serves_it(bundle, tmp_path):
    model = tmp_path / "model.gguf"
    run(bundle / "bin/sluice-synth", "tiny", "q4_k_m", model, env={}, cwd=tmp_path, check=True)
    with Daemon("--model", model, binary=bundle / "bin/sluice", launcher=("env", "-i")) as daemon:
        request = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}
        assert daemon.post("/v1/chat/completions", request).json()["usage"]["completion_tokens"]


def test_the_gpu_check_runs_or_says_why_not(bundle, tmp_path):
    ended = run(bundle / "bin/sluice-gpu-check", "ops/embed", env={}, cwd=tmp_path)
    report = json.loads((tmp_path / "gpu-check.json").read_text())
    assert report["simulated"] is False
    assert ended.returncode == (0 if report["device"] else 2), ended.stdout
