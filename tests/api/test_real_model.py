"""SmolLM2 by its hub name, through the official client."""

import pytest

from tests.api.talk import at_once, health
from tests.support.daemon import Daemon

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def daemon():
    with Daemon("--model", MODEL, "--backend", "cpu") as daemon:
        yield daemon


def chat(client, question, **fields):
    messages = [{"role": "user", "content": question}]
    return client.chat.completions.create(model=MODEL, messages=messages, **fields)


def test_a_sensible_answer_streams(daemon):
    question = "What is the capital of France?"
    chunks = list(chat(daemon.client(), question, temperature=0, max_tokens=100, stream=True))
    text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert text.startswith("The capital of France is Paris")
    assert chunks[-1].timings["ttft_ms"] > 0 and chunks[-1].timings["sustained_tok_s"] > 0


def test_sixteen_clients_share_forward_passes_and_each_gets_its_solo_reply(daemon):
    client, n_tokens = daemon.client(), 16

    def tell(seed):
        sampling = {"seed": seed, "temperature": 0.8, "logprobs": True, "top_logprobs": 3}
        length = {"max_tokens": n_tokens, "extra_body": {"ignore_eos": True}}
        return chat(client, f"Tell me about the number {seed}.", **sampling, **length)

    alone = tell(0)
    before = health(daemon)
    crowd = at_once(tell, range(16))
    after = health(daemon)
    assert after["generated_tokens"] - before["generated_tokens"] == 16 * n_tokens
    assert after["steps"] - before["steps"] < 16 * n_tokens / 3
    assert len({reply.choices[0].message.content for reply in crowd}) > 8

    assert crowd[0].usage.prompt_tokens_details.cached_tokens > 0
    assert crowd[0].choices == alone.choices
    assert crowd[9].choices == tell(9).choices


@pytest.mark.parametrize("text", ["q" * 150_000, "\n" * 50_000], ids=["letters", "newlines"])
def test_a_long_run_of_one_character_survives_tokenizing(daemon, text):
    reply = daemon.post("/tokenize", {"messages": [{"role": "tool", "content": text}]}).json()
    assert f"\n{text}<|im_end|>" in daemon.post("/detokenize", reply).json()["prompt"]
