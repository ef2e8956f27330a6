"""The daemon on the simulated card, over HTTP, against itself on the reference backend."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.checkpoints import random_checkpoint
from tests.support.daemon import BUILD, Daemon, run_sluice

SIMULATED = BUILD / "sim/sluice"
TOLERANCE = 0.05  # of a log-probability; CUDA multiplies in f16


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    llama = random_checkpoint("llama", seed=1, hidden_size=128, num_attention_heads=2)
    return {
        "llama": llama.write_gguf(folder / "llama.gguf", "Q8_0"),
        "qwen2": random_checkpoint("qwen2", seed=2).write_gguf(folder / "qwen2.gguf", "Q4_0"),
        "qwen3": random_checkpoint("qwen3", seed=3, head_dim=128).write_folder(folder, "BF16"),
    }


def serve(model, backend, *arguments, **device):
    settings = {f"CUDA_SIM_{name.upper()}": value for name, value in device.items()}
    return Daemon(
        "--model", model, "--backend", backend, *arguments, binary=SIMULATED, env=settings
    )


def random_prompt(seed, length):
    return "".join(random.Random(seed).choices("abcdefghijklmnopqrstuvwxyz ", k=length))


def complete(daemon, prompt, **fields):
    """Letters only, so that a reply's text can go back in as a prompt, one token a letter."""
    letters = {str(token): 30 for token in range(ord("a"), ord("z") + 1)}
    request = {"prompt": prompt, "max_tokens": 6, "logprobs": 1, "logit_bias": letters}
    reply = daemon.post("/v1/completions", request | {"temperature": 0} | fields)
    assert reply.status == 200, daemon.log()
    return reply.json()


def assert_follows_reference(reference, prompt, reply):
    """Each token is judged after the very tokens before it, so a near tie cannot part the two."""
    choice = reply["choices"][0]
    assert len(choice["text"]) == reply["usage"]["completion_tokens"] > 0
    for index, logprob in enumerate(choice["logprobs"]["token_logprobs"]):
        before, letter = prompt + choice["text"][:index], choice["text"][index]
        best, same = (
            complete(reference, before, max_tokens=1, **bias)["choices"][0]["logprobs"]
            for bias in ({}, {"logit_bias": {str(ord(letter)): 100}})
        )
        assert same["tokens"] == [letter]
        assert logprob == pytest.approx(same["token_logprobs"][0], abs=TOLERANCE)
        assert logprob == pytest.approx(best["token_logprobs"][0], abs=2 * TOLERANCE)


def complete_at_once(daemon, prompts, **fields):
    with ThreadPoolExecutor(len(prompts)) as pool:
        return list(pool.map(lambda prompt: complete(daemon, prompt, **fields), prompts))


@pytest.mark.parametrize(
    ("family", "device"),
    [
        ("llama", {"sm": 90, "multiprocessors": 132, "work": "lazy"}),
        ("qwen2", {"sm": 75, "multiprocessors": 2, "work": "eager"}),
        ("qwen3", {"sm": 86, "multiprocessors": 30, "work": "lazy"}),
    ],
)
def test_concurrent_requests_match_the_reference(models, family, device):
    prompts = [random_prompt(length, length) for length in (1, 2, 9, 31, 32, 33, 70, 200)]
    with serve(models[family], "cuda", **device) as cuda:
        assert f"simulated sm_{device['sm']}" in cuda.log()
        replies = complete_at_once(cuda, prompts)
        assert cuda.get("/health").json()["steps"] < 6 * len(prompts)  # they shared steps
        cached = complete(cuda, prompts[-1])
        assert cached["timings"]["cache_n"] == 192
        assert "cuda simulator:" not in cuda.log()
    with serve(models[family], "reference") as reference:
        for prompt, reply in zip([*prompts, prompts[-1]], [*replies, cached], strict=True):
            assert_follows_reference(reference, prompt, reply)


def test_preempted_requests_match_the_reference(models):
    prompts = [random_prompt(seed, 28) for seed in range(4)]
    with serve(models["qwen2"], "cuda", "--kv-cache-tokens", 256) as cuda:
        replies = complete_at_once(cuda, prompts, max_tokens=40)
        assert cuda.get("/health").json()["preemptions"] > 0
    with serve(models["qwen2"], "reference") as reference:
        for prompt, reply in zip(prompts, replies, strict=True):
            assert_follows_reference(reference, prompt, reply)


def stream_chat(daemon, seed):
    stream = daemon.client().chat.completions.create(
        model=daemon.get("/v1/models").json()["data"][0]["id"],
        messages=[{"role": "user", "content": "Hello"}],
        stream=True,
        seed=seed,
        max_tokens=5,
        top_p=0.9,
        frequency_penalty=0.5,
        logprobs=True,
    )
    logprobs = [choice.logprobs for chunk in stream for choice in chunk.choices]
    return str([entry.bytes for some in logprobs if some for entry in some.content])


def test_seeded_chats_stream_the_draws_of_the_reference(models):
    """Rounding decides about one draw in a hundred, so one of the chats may differ."""
    with serve(models["qwen2"], "cuda") as cuda, serve(models["qwen2"], "reference") as reference:
        pairs = [(stream_chat(cuda, seed), stream_chat(reference, seed)) for seed in range(6)]
    assert len({drawn for drawn, expected in pairs if drawn == expected}) >= 5


def test_a_lost_device_fails_the_request_and_ends_the_daemon(models):
    with serve(models["qwen2"], "cuda", kernels_until_loss=100) as cuda:
        request = {"prompt": "a", "max_tokens": 100, "ignore_eos": True}
        reply = cuda.post("/v1/completions", request)
        assert reply.status >= 500
        assert reply.json()["error"]["message"]
        assert cuda.process.wait(60) == 1
        assert "the GPU failed" in cuda.log()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"CUDA_SIM_MISSING": "driver"}, "no NVIDIA driver"),
        ({"CUDA_SIM_MISSING": "cublas"}, "cuBLAS is missing"),
        ({"CUDA_SIM_MEMORY_MB": 64}, "does not fit in GPU memory"),
        ({"CUDA_SIM_ALLOCATIONS_UNTIL_FAILURE": 5}, "out of GPU memory"),
    ],
)
def test_cuda_never_falls_back(models, settings, message):
    arguments = ("serve", "--port", 0, "--model", models["qwen2"], "--backend", "cuda")
    ended = run_sluice(*arguments, binary=SIMULATED, env=settings)
    assert ended.returncode == 1
    assert message in ended.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("missing", "logged"),
    [("nothing", "on cuda (simulated"), ("driver", "serving on the CPU: no NVIDIA driver")],
)
def test_auto_says_what_it_chose(models, missing, logged):
    with serve(models["qwen2"], "auto", missing=missing) as daemon:
        assert logged in daemon.log()
        assert complete(daemon, "a")["usage"]["completion_tokens"] == 6
