"""The product, reached through tests/tools/model.c."""

import json
import subprocess

import numpy as np

from tests.models.exact import log_softmax
from tests.support.daemon import BUILD

BACKENDS = ("reference", "cpu")


def run(*arguments, request=None):
    command = [BUILD / "tests/tools/model", *arguments]
    return subprocess.run(command, input=json.dumps(request).encode(), capture_output=True)


def describe(path, quantize="none"):
    result = run("describe", path, quantize)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def logprobs(path, backend, tokens, lengths, quantize="none"):
    """[length][vocabulary], of the token that follows each prefix."""
    request = {"tokens": list(tokens), "lengths": list(lengths)}
    result = run("logits", path, quantize, backend, request=request)
    assert result.returncode == 0, result.stderr
    return log_softmax(np.frombuffer(result.stdout, np.float32).reshape(len(lengths), -1))


def refusal(path, quantize="none"):
    """The one line with which loading fails."""
    result = run("logits", path, quantize, "reference", request={"tokens": [0], "lengths": [1]})
    assert result.returncode == 1, result.stderr
    [line] = result.stderr.decode().splitlines()
    return line
