"""Sampling settings reach the engine, and a seed fixes the reply whatever else is going on."""

import itertools

import pytest

from tests.api.talk import ask, at_once, health, wait_for_rest
from tests.support.checkpoints import random_checkpoint


def draw(daemon, **fields):
    """The tokens, by their spellings."""
    fields = {"temperature": 1, "max_tokens": 32, "ignore_eos": True, "logprobs": 0} | fields
    return tuple(ask(daemon, **fields).logprobs["tokens"])


def test_equal_seeds_match_and_all_others_differ(babbler):
    seeds = [0, 9, 2**32 + 9, 2**53, 2**53 + 1, 2**63 - 1, 2**63, 2**63 + 1, 2**64 - 2, 2**64 - 1]
    seeds += [-1, -2, -9, -(2**63)]
    replies = [draw(babbler, seed=seed) for seed in seeds]
    assert replies == [draw(babbler, seed=seed) for seed in seeds]
    assert draw(babbler, seed=9.0) == draw(babbler, seed=9)
    others = [draw(babbler), draw(babbler), draw(babbler, temperature=0)]
    assert len({*replies, *others}) == len(seeds) + len(others)


@pytest.mark.parametrize(
    "fields",
    [{"temperature": 1e-40}, {"top_k": 1}, {"top_p": 0}, {"top_p": 1e-60}, {"min_p": 1}],
    ids=str,
)
def test_settings_that_leave_only_the_best_token(babbler, fields):
    assert draw(babbler, **fields) == draw(babbler, temperature=0)


def test_each_penalty_has_its_own_effect(babbler):
    def greedy(**fields):
        return draw(babbler, temperature=0, max_tokens=200, **fields)

    penalties = ["repetition_penalty", "frequency_penalty", "presence_penalty"]
    assert len({greedy(), *(greedy(**{name: 2}) for name in penalties)}) == 4
    assert greedy(repeat_penalty=2) == greedy(repetition_penalty=2)


def test_no_allowed_settings_break_the_sampler(babbler):
    extremes = {
        "temperature": [1e-5, 100],
        "repetition_penalty": [0.01, 100],
        "frequency_penalty": [-2, 2],
        "top_k": [0, 10**12],
        "top_p": [0, 0.999],
        "logit_bias": [{"65": 100}, {str(token): -100 for token in range(260)}],
    }
    for values in itertools.product(*extremes.values()):
        assert len(draw(babbler, max_tokens=8, **dict(zip(extremes, values, strict=True)))) == 8


def test_the_model_gives_the_defaults(serve, write_model, babbler):
    model = random_checkpoint()
    model.generation = {"do_sample": True, "temperature": 0.5, "top_k": 5}
    daemon = serve(write_model(model))
    assert draw(daemon, seed=1, temperature=None) == draw(babbler, seed=1, temperature=0.5, top_k=5)
    assert draw(daemon, seed=1, top_k=0) == draw(babbler, seed=1, temperature=None)


def test_a_seeded_reply_is_the_same_alone_cached_in_a_crowd_and_after_preemption(
    serve, random_model
):
    """Four requests that grow to 1,200 tokens cannot all stay in a pool of 2,048."""

    def tell(daemon, seed):
        prompt = f"Story {seed}. " + "Once upon a time. " * 10
        sampling = {"temperature": 0.9, "top_p": 0.95, "frequency_penalty": 0.1, "seed": seed}
        length = {"max_tokens": 1200 - len(prompt), "ignore_eos": True}
        return ask(daemon, stream=seed % 2, prompt=prompt, logprobs=2, **sampling, **length)

    roomy = serve(random_model, "--max-num-batched-tokens", 70)
    alone = [tell(roomy, seed) for seed in range(4)]
    assert [answer.usage["total_tokens"] for answer in alone] == [1200] * 4

    cached = at_once(lambda seed: tell(roomy, seed), range(8))[:4]
    assert all(answer.timings["cache_n"] > 0 for answer in cached)

    tight = serve(random_model, "--kv-cache-tokens", 2048, step_ms=0)
    preempted = at_once(lambda seed: tell(tight, seed), range(4))
    assert health(tight)["preemptions"] > 0
    wait_for_rest(tight)

    for answers in cached, preempted:
        assert [answer.logprobs for answer in answers] == [answer.logprobs for answer in alone]
