"""llama.cpp as another writer and reader of GGUF files. Without it, tests are skipped.

Its programs are looked for on PATH; LLAMA_CPP_CONVERTER names its convert_hf_to_gguf.py."""

import http.client
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time

import numpy as np
import pytest

N_PROBS = 200


def program(name):
    return shutil.which(name) or pytest.skip(f"llama.cpp's {name} is not on PATH")


def call(*command):
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stderr


def convert(folder, target, tensor_type):
    script = os.environ.get("LLAMA_CPP_CONVERTER") or pytest.skip("LLAMA_CPP_CONVERTER is not set")
    call(sys.executable, script, folder, "--outtype", tensor_type.lower(), "--outfile", target)
    return target


def quantize(source, mix):
    target = source.with_stem(f"{source.stem}-{mix}")
    call(program("llama-quantize"), source, target, mix, "2")
    return target


def split(source, max_tensors):
    stem = source.with_name("part")
    call(program("llama-gguf-split"), "--split-max-tensors", str(max_tensors), source, stem)
    return sorted(source.parent.glob("part-*.gguf"))


def ask(address, path, request=None):
    connection = http.client.HTTPConnection("localhost")
    with socket.socket(socket.AF_UNIX) as connection.sock:
        connection.sock.connect(address)
        connection.request("POST" if request else "GET", path, request and json.dumps(request))
        reply = connection.getresponse()
        return json.load(reply) if reply.status == 200 else None


def logprobs(path, tokens, lengths, vocabulary_size):
    """[length][vocabulary], with NaN for all but the likeliest tokens."""
    rows = np.full((len(lengths), vocabulary_size), np.nan)
    with tempfile.TemporaryDirectory() as folder:
        address = f"{folder}/server.sock"
        command = [program("llama-server"), "-m", path, "--host", address, "-c", "4096", "-np", "1"]
        command += ["-t", "1", "--no-warmup", "--cache-ram", "0"]
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as server:
            try:
                while not (os.path.exists(address) and ask(address, "/health")):
                    assert server.poll() is None, "llama-server did not start"
                    time.sleep(0.05)
                for row, length in zip(rows, lengths, strict=True):
                    # The bias forces a whole character, without which no probabilities come back.
                    request = {"prompt": tokens[:length], "n_predict": 1, "n_probs": N_PROBS}
                    request |= {"temperature": 0, "logit_bias": [["a", 1000]]}
                    reply = ask(address, "/completion", request)
                    for top in reply["completion_probabilities"][0]["top_logprobs"]:
                        row[top["id"]] = top["logprob"]
            finally:
                server.kill()
    return rows
