"""Flags, variables and the file, and the files that document them."""

import re
import subprocess

import pytest

from tests.support.daemon import ROOT, SLUICE, Daemon, run_sluice


@pytest.fixture
def check(hello_model, tmp_path):
    """Runs `sluice check`, with `file` as the text of a configuration file."""

    def run(*arguments, file=None, encoding="utf-8", **variables):
        if file is not None:
            (tmp_path / "sluice.conf").write_text(file, encoding, newline="")
            arguments = ("--config", tmp_path / "sluice.conf", *arguments)
        base = {"SLUICE_MODEL": hello_model, "SLUICE_BACKEND": "cpu"}
        return run_sluice("check", *arguments, env=base | variables)

    return run


def limits(result):
    assert result.returncode == 0, result.stderr
    found = re.search(r"context (\d+) tokens, (\d+) requests", result.stderr)
    return int(found[1]), int(found[2])


def complaint(result):
    assert (result.returncode, result.stdout) == (2, "")
    (line,) = result.stderr.splitlines()
    return line.split(" error: ")[1]


def test_check_prints_the_memory_plan(check, hello_model):
    result = check("--kv-cache-tokens", 8192, "--quantize", "Q8_0", "--kv-cache-dtype", "f16")
    assert re.search(r"weights \d+ MB.* for 8192 tokens", result.stderr)
    assert (result.returncode, result.stdout) == (0, f"{hello_model}: ok\n")


def test_flags_beat_variables_which_beat_the_file(check):
    file = "max-model-len = 100\nmax-num-seqs = 3\n"
    assert limits(check(file=file)) == (100, 3)
    assert limits(check(file=file, SLUICE_MAX_MODEL_LEN="")) == (100, 3)
    assert limits(check(file=file, SLUICE_MAX_MODEL_LEN=200)) == (200, 3)
    assert limits(check("--max-model-len=300", file=file, SLUICE_MAX_MODEL_LEN=200)) == (300, 3)
    assert limits(check("--max_model_len", "auto", file=file)) == (4096, 3)
    assert check("--port", 1, SLUICE_PORT="tcp://sluice:8000").returncode == 0


def test_names_come_from_one_source(hello_model, tmp_path):
    def names(*arguments, **variables):
        with Daemon(hello_model, "--backend", "cpu", *arguments, env=variables) as daemon:
            return [model["id"] for model in daemon.get("/v1/models").json()["data"]]

    file = tmp_path / "sluice.conf"
    file.write_text(f"served-model-name = a, b\nserved-model-name = {'c' * 1000}\n")
    assert names() == [str(hello_model)]
    assert names(SLUICE_CONFIG=file) == ["a", "b", "c" * 1000]
    assert names("--config", file, SLUICE_SERVED_MODEL_NAME="d,e") == ["d", "e"]


@pytest.mark.parametrize(
    "file",
    [
        "\ufeffmax-model-len = 100\r\n\r\nmax-num-seqs = 3\r\n",
        "max-model-len = 100\rmax-num-seqs = 3\r",
        "[Sluice]\nMAX_MODEL_LEN=100\nMax-Num-Seqs: 3",
        "max-model-len =\xa0100\n  \tmax-num-seqs = 3  \n",
        "max-model-len = 100 # short\nmax-num-seqs = 3 ; few\n",
        "max-model-len = \"100\"\nmax-num-seqs = '3'\n",
        f"# {'long ' * 200} = 1\nmax-model-len = 100\nmax-num-seqs = 1\nmax-num-seqs = 3\n",
    ],
    ids=["windows", "cr", "case", "spaces", "comments", "quotes", "long line"],
)
def test_a_file_as_people_save_it(check, file):
    assert limits(check(file=file)) == (100, 3)


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("\r\n# one\r\nprot = 1\r\n", ":3: unknown key 'prot'"),
        ("config = other.conf", ":1: unknown key 'config'"),
        ("port = 1\nport = 8.000\nthreads = x\n", ":2: port: expected an integer from 0 to 65535"),
        ("backend = gpu", ":1: backend: expected auto|cuda|cpu|reference, not 'gpu'"),
        ("host =\n", ":1: host: needs a value"),
        ("port = 1\nthreads 4\nprot = 1\n", ":2: expected key = value"),
        (f"\nhost = {'a' * 10_000}", ":2: the line is too long"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_in_the_file_names_its_line(check, file, words):
    assert f"sluice.conf{words}" in complaint(check(file=file))


def test_a_file_that_cannot_be_read(check, tmp_path):
    assert "UTF-16" in complaint(check(file="port = 1\n", encoding="utf-16"))
    assert f"{tmp_path}/absent: No such file" in complaint(check("--config", tmp_path / "absent"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--port 65536", "--port: expected an integer from 0 to 65535, not '65536'"),
        ("--port", "--port: needs a value"),
        ("--host --port 1", "--host: needs a value"),
        ("--threads 0", "--threads: expected an integer from 1"),
        ("--max-model-len 4k", "--max-model-len: expected an integer"),
        ("--max-num-queued-reqs -1", "--max-num-queued-reqs: expected an integer from 0"),
        ("--gpu-memory-utilization nan", "--gpu-memory-utilization: expected a number"),
        ("--kv-cache-dtype int8", "--kv-cache-dtype: expected f16, not 'int8'"),
        ("--served-model-name a,,b", "--served-model-name: a name is empty"),
        ("--por=1", "unknown option --por;"),
        ("-p 1", "unknown option -p;"),
        ("--", "unknown option --;"),
        ("one two", "unexpected argument 'two'"),
    ],
)
def test_a_bad_flag_is_named(check, arguments, words):
    assert complaint(check(*arguments.split())).startswith(words)


def test_a_bad_variable_is_named(check):
    assert complaint(check(SLUICE_MAX_NUM_SEQS="many")).startswith("SLUICE_MAX_NUM_SEQS: expected")


def test_commands():
    assert "a command is needed" in complaint(run_sluice())
    assert "unknown command 'run'" in complaint(run_sluice("run"))
    assert re.fullmatch(r"sluice \d+\.\d+\.\d+\n", run_sluice("--version").stdout)
    assert run_sluice("serve", "-h", env={"SLUICE_PORT": "x"}).stdout.startswith("Usage: sluice")
    assert "not a hub name" in run_sluice("pull", "/models/a.gguf").stderr


def test_the_manual_and_the_shipped_file_match_the_help(check):
    help_text = run_sluice("--help").stdout
    defaults = dict(re.findall(r"^  --([a-z-]+) \S+(?:  \(default: (.*)\))?$", help_text, re.M))
    del defaults["config"]

    manual = (ROOT / "docs/configuration.md").read_text()
    rows = dict(re.findall(r"^\| `--([a-z-]+) [^`]*` \| `?([^|`]*?)`? ?\|", manual, re.M))
    assert rows == defaults | {"config": ""}

    shipped = (ROOT / "config/sluice.conf").read_text()
    keys = dict(re.findall(r"^#([a-z-]+) = (.*)$", shipped, re.M))
    assert keys.keys() == defaults.keys()
    assert all(keys[name] == default for name, default in defaults.items() if default)
    assert check(file=shipped).returncode == 0


def test_the_systemd_unit_is_valid(tmp_path):
    unit = tmp_path / "sluice.service"
    shipped = (ROOT / "systemd/sluice.service").read_text()
    unit.write_text(shipped.replace("/usr/local/bin/sluice", str(SLUICE)))
    command = ["systemd-analyze", "verify", "--recursive-errors=no", unit]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
