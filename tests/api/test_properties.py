"""Seeded random requests, for the cases that nobody thought of."""

import copy
import random
import time

from tests.api.talk import CHAT, TEXT, ask, ask_both_ways, at_once, error_of, send, wait_for_rest
from tests.api.test_requests import BAD_VALUES, NEUTRAL

ODD_VALUES = [None, True, False, 0, -1, 1, 0.5, 2**31, 2**63, -1e308, "", "\0", "text", "user"]
ODD_VALUES += [[], [None], [[]], [1], ["a"], [{}], {}, {"type": "text"}, {"1": 1}]

CALL = {"id": "a", "function": {"name": "f", "arguments": "{}"}}
FULL_REQUEST = {
    **dict.fromkeys([*BAD_VALUES, *NEUTRAL, "top_logprobs", "continue_final_message"]),
    "messages": [
        {"role": "system", "content": [{"type": "text", "text": "Be brief."}]},
        {"role": "user", "content": "Hi", "name": "Ada"},
        {"role": "assistant", "content": None, "reasoning": "hm", "tool_calls": [CALL]},
        {"role": "tool", "content": "1", "tool_call_id": "a"},
    ],
    "chat_template_kwargs": {"thinking": False},
    "prompt": [[72, 105]],
    "tokens": [72, 105],
}


def places(value):
    """Every (container, key) in a JSON value."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def test_any_value_anywhere_is_answered_or_refused_by_name(hello):
    choose, statuses = random.Random(1).choice, set()
    for _ in range(1500):
        body = copy.deepcopy(FULL_REQUEST)
        for _ in range(2):
            container, key = choose(list(places(body)))
            container[key] = copy.deepcopy(choose(ODD_VALUES))
        if body["ignore_eos"]:
            body["max_completion_tokens"] = 5
        reply = hello.post(
            choose([CHAT, TEXT, "/tokenize", "/detokenize", "/apply-template"]), body
        )
        statuses.add(reply.status)
        if reply.status != 200:
            assert error_of(reply, reply.status)["param"], body
        elif reply.body.startswith(b"data:"):
            assert "timings" in reply.chunks()[-1], body
        else:
            assert reply.json(), body
    assert {200, 400} <= statuses <= {200, 400, 404}


def test_random_bytes_and_stops_give_the_text_that_python_does(babbler):
    for seed in range(40):
        fields = {"seed": seed, "max_tokens": 60, "ignore_eos": True, "logprobs": True}
        fields["skip_special_tokens"] = False
        entries = ask(babbler, CHAT, **fields).logprobs["content"]
        text = b"".join(bytes(entry["bytes"]) for entry in entries).decode(errors="replace")

        generator = random.Random(seed)
        starts = [generator.randrange(len(text) - 4) for _ in range(3)]
        stops = [
            text[i : i + generator.randint(1, 4)] + generator.choice(["", "✓"]) for i in starts
        ]
        hits = [(text.find(stop) + len(stop), text.find(stop)) for stop in stops if stop in text]
        answer = ask_both_ways(babbler, CHAT, stop=stops, **fields)
        expected = (text[: min(hits)[1]], "stop") if hits else (text, "length")
        assert (answer.text, answer.finish) == expected


def test_clients_that_leave_at_any_moment_change_nobody_else(serve, random_model):
    daemon = serve(random_model, "--max-num-seqs", 4, "--kv-cache-tokens", 256)
    fields = {"seed": 1, "max_tokens": 100, "ignore_eos": True, "logprobs": 1}
    alone = ask(daemon, **fields).logprobs

    def visit(seed):
        generator = random.Random(seed)
        for _ in range(15):
            stream = generator.random() < 0.5
            if generator.random() < 0.2:
                assert ask(daemon, stream=stream, **fields).logprobs == alone
            else:
                with send(daemon, stream=stream, stop=generator.choice("abcdef"), **fields):
                    time.sleep(generator.random() ** 3 / 20)

    at_once(visit, range(12))
    wait_for_rest(daemon)
