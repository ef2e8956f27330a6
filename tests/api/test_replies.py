"""What replies say, and how they are framed."""

import math
import re

import numpy as np
import openai
import pytest
import tokenizers

from tests.api.talk import CHAT, HELLO, HI, TEXT, ask, ask_both_ways, body_for, error_of
from tests.support.checkpoints import Vocabulary
from tests.support.scripted import scripted_checkpoint

both_endpoints = pytest.mark.parametrize("path", [CHAT, TEXT])
OWL = (b"\xf0\x9f", b"\xa6", b"\x89")
HI_AS_CHAT_TOKENS = len("user\nHi\nassistant\n") + 3


def test_the_sdk_reads_a_chat_completion(hello):
    raw = hello.client().chat.completions.with_raw_response.create(model="m", messages=HI)
    reply = openai.types.chat.ChatCompletion.model_validate_json(raw.text, strict=True)
    (choice,) = reply.choices
    assert (choice.message.role, choice.message.content) == ("assistant", "Hello, world!")
    assert (choice.finish_reason, choice.logprobs, reply.model) == ("stop", None, "m")
    assert reply.id.startswith("chatcmpl-")
    assert reply.usage.prompt_tokens == HI_AS_CHAT_TOKENS
    assert reply.usage.completion_tokens == len(HELLO) + 1
    assert reply.usage.total_tokens == HI_AS_CHAT_TOKENS + len(HELLO) + 1


def test_the_sdk_accumulates_a_stream(hello):
    with hello.client().chat.completions.stream(
        model="m", messages=HI, logprobs=True, stream_options={"include_usage": True}
    ) as stream:
        reply = stream.get_final_completion()
    (choice,) = reply.choices
    assert (choice.message.role, choice.message.content) == ("assistant", "Hello, world!")
    assert [bytes(entry.bytes) for entry in choice.logprobs.content] == list(HELLO)
    assert reply.usage.completion_tokens == len(HELLO) + 1


@pytest.mark.filterwarnings("ignore:deprecated")  # the SDK's word on this endpoint
def test_the_sdk_reads_text_completions(hello):
    create = hello.client().completions.create
    assert create(model="m", prompt="Hi").choices[0].text == "Hello, world!"
    chunks = create(model="m", prompt=[72, 105], stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == "Hello, world!"


def test_a_chat_stream_chunk_by_chunk(hello):
    reply = hello.post(CHAT, body_for(CHAT, stream=True))
    assert reply.headers["Content-Type"].startswith("text/event-stream")
    assert reply.headers["X-Accel-Buffering"] == "no"
    chunks = reply.chunks()
    for chunk in chunks:
        openai.types.chat.ChatCompletionChunk.model_validate(chunk, strict=True)
    assert [(c["choices"][0]["delta"], c["choices"][0]["finish_reason"]) for c in chunks] == [
        ({"role": "assistant", "content": "Hello"}, None),
        ({"content": ","}, None),
        ({"content": " world"}, None),
        ({"content": "!"}, None),
        ({}, "stop"),
    ]
    assert len({(chunk["id"], chunk["created"]) for chunk in chunks}) == 1
    assert not any("usage" in chunk for chunk in chunks)
    assert ["timings" in chunk for chunk in chunks] == [False] * 4 + [True]


@both_endpoints
def test_the_usage_chunk_comes_last_and_has_no_choices(hello, path):
    body = body_for(path, stream=True, stream_options={"include_usage": True})
    *chunks, last = hello.post(path, body).chunks()
    assert all(chunk["usage"] is None and "timings" not in chunk for chunk in chunks)
    assert chunks[-1]["choices"][0]["finish_reason"] == "stop"
    assert (last["choices"], last["usage"]["completion_tokens"]) == ([], len(HELLO) + 1)
    assert last["timings"]["predicted_n"] == len(HELLO) + 1


def test_an_empty_reply_still_has_a_role(hello):
    body = body_for(CHAT, stream=True, stop="Hello")
    deltas = [chunk["choices"][0]["delta"] for chunk in hello.post(CHAT, body).chunks()]
    assert deltas == [{"role": "assistant", "content": ""}, {}]


@both_endpoints
def test_a_character_split_over_tokens(say, path):
    daemon = say(*OWL)
    assert ask_both_ways(daemon, path).text == "🦉"
    cut = ask_both_ways(daemon, path, max_tokens=2)
    assert (cut.text, cut.finish) == ("\ufffd", "length")


def test_every_character_survives_json_and_event_framing(say):
    awkward = '"\\/\0\x1f\x7f\r\n\ndata: [DONE]\n\n\x85\u2028\u2029é'
    assert ask_both_ways(say(awkward.encode(), b"\xff"), CHAT).text == awkward + "\ufffd"


@both_endpoints
@pytest.mark.parametrize(
    ("script", "stop", "text", "n_tokens"),
    [
        ((b"ok", b"-E", b"ND", b"-", b"more"), "-END-", "ok", 4),
        ((b"ok", b"-E"), "-END-", "ok-E", 3),
        ((b"a", b" flame"), "lam", "a f", 2),
        ((b"a", *OWL, b"b"), ["zzz", "", "🦉"], "a", 4),
        ((b"a\0b", b"\0c"), "\0c", "a\0b", 2),
    ],
)
def test_stop_strings(say, path, script, stop, text, n_tokens):
    answer = ask_both_ways(say(*script), path, stop=stop)
    assert (answer.text, answer.finish) == (text, "stop")
    assert answer.usage["completion_tokens"] == n_tokens


@pytest.mark.parametrize(
    ("fields", "text", "finish"),
    [
        ({"max_tokens": 2}, "Hello,", "length"),
        ({"max_tokens": 2.0}, "Hello,", "length"),
        ({"max_tokens": 1, "max_completion_tokens": 3}, "Hello, world", "length"),
        ({"max_tokens": 10**30}, "Hello, world!", "stop"),
        ({"max_tokens": 5}, "Hello, world!", "stop"),
        ({"max_tokens": 2, "stop": ","}, "Hello", "stop"),
        ({"max_tokens": 2, "stop": ", w"}, "Hello,", "length"),
        ({"stop_token_ids": [ord("!")]}, "Hello, world", "stop"),
        ({"ignore_eos": True, "max_tokens": 6}, "Hello, world!Hello", "length"),
        ({"logit_bias": {str(ord("!")): 100}, "max_tokens": 3}, "!!!", "length"),
    ],
)
@both_endpoints
def test_how_a_reply_ends(hello, path, fields, text, finish):
    answer = ask_both_ways(hello, path, **fields)
    assert (answer.text, answer.finish) == (text, finish)


def test_the_default_length_is_the_room_left_for_chat_and_16_for_text(serve, endless_model):
    daemon = serve(endless_model, "--max-model-len", 600)
    for answer in ask_both_ways(daemon, CHAT), ask(daemon, CHAT, max_tokens=32000):
        assert (answer.usage["total_tokens"], answer.finish) == (600, "length")
    assert ask(daemon, TEXT).usage["completion_tokens"] == 16


def test_special_tokens_are_left_out_unless_asked_for(say):
    daemon = say("<think>", b"a", "<|im_start|>", b"b", vocabulary=Vocabulary(added=("<think>",)))
    assert ask_both_ways(daemon, CHAT).text == "<think>ab"
    assert ask_both_ways(daemon, CHAT, skip_special_tokens=False).text == "<think>a<|im_start|>b"


def test_a_sentencepiece_message_starts_without_its_space(serve, write_model):
    checkpoint = scripted_checkpoint((b"one", b"two"))
    ids = {f"<0x{byte:02X}>": byte for byte in range(256)} | {"▁": 256, "▁one": 257, "▁two": 258}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ids, [], byte_fallback=True))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(split=False)
    tokenizer.decoder = tokenizers.decoders.Metaspace()
    tokenizer.add_special_tokens(list(checkpoint.vocabulary.special))
    model = write_model(checkpoint)
    tokenizer.save(str(model / "tokenizer.json"))
    daemon = serve(model)
    assert ask_both_ways(daemon, CHAT).text == "one two"
    assert ask(daemon, CHAT, continue_final_message=True).text == " one two"
    assert ask(daemon, TEXT).text == " one two"


def test_logprobs_of_a_partial_character_have_its_true_bytes(say):
    daemon = say(b"a", *OWL, b"b")
    entries = ask_both_ways(daemon, CHAT, logprobs=True, top_logprobs=2).logprobs["content"]
    assert [bytes(entry["bytes"]) for entry in entries] == [b"a", *OWL, b"b"]
    for entry in entries:
        best, second = entry.pop("top_logprobs")
        assert best == entry
        assert second["logprob"] == pytest.approx(-30, abs=0.1)

    lists = ask_both_ways(daemon, TEXT, logprobs=0).logprobs
    assert lists["tokens"] == ["a", r"bytes:\xf0\x9f", r"bytes:\xa6", r"bytes:\x89", "b"]
    assert lists["text_offset"] == [0, 1, 1, 1, 2]
    sampled = zip(lists["tokens"], lists["token_logprobs"], strict=True)
    assert lists["top_logprobs"] == [{token: logprob} for token, logprob in sampled]


@pytest.mark.parametrize(
    ("stop", "tokens"),
    [("-END-", ["ok"]), ("-END!", ["ok", "-E", "ND", "-"]), ("END", ["ok", "-E"])],
)
def test_logprobs_cover_the_text_before_a_stop(say, stop, tokens):
    daemon = say(b"ok", b"-E", b"ND", b"-")
    entries = ask_both_ways(daemon, CHAT, logprobs=True, stop=stop).logprobs["content"]
    assert [entry["token"] for entry in entries] == tokens
    assert ask_both_ways(daemon, TEXT, logprobs=1, stop=stop).logprobs["tokens"] == tokens


def test_logprobs_come_before_sampling_and_are_finite(serve, write_model):
    model = scripted_checkpoint(HELLO)
    model.weights["lm_head.weight"] *= 1000
    daemon = serve(write_model(model))
    (entry,) = ask(daemon, CHAT, logprobs=True, top_logprobs=20, max_tokens=1).logprobs["content"]
    assert [top["logprob"] for top in entry["top_logprobs"]] == [0.0] + [-9999.0] * 19
    assert isinstance(entry["logprob"], float)


def test_a_forced_token_reports_the_logprob_that_the_model_gave_it(hello):
    lists = ask(hello, logprobs=1, max_tokens=1, logit_bias={str(ord("x")): 100}).logprobs
    assert lists["top_logprobs"] == [pytest.approx({"Hello": 0, "x": -30}, abs=0.1)]


def test_cached_tokens_are_reported_and_kept_apart_by_salt(hello):
    def cached(**fields):
        answer = ask(hello, prompt="Once upon a time. " * 10, **fields)
        n_cached = answer.usage["prompt_tokens_details"]["cached_tokens"]
        assert (answer.timings["cache_n"], answer.timings["prompt_n"]) == (n_cached, 180 - n_cached)
        return n_cached

    assert cached() == 0
    assert 128 <= cached(stream=True) < 180
    assert cached(cache_salt="mine") == 0
    assert cached(cache_salt="mine") > 0


def test_timings_follow_their_definitions(serve, hello_model):
    daemon = serve(hello_model, step_ms=20)
    timings = ask(daemon).timings
    assert timings["prompt_ms"] >= 20 and timings["max_pause_ms"] >= 20
    assert timings["ttft_ms"] > timings["queue_ms"] + timings["prompt_ms"]
    assert 4 * 20 <= timings["predicted_ms"] <= 4 * timings["max_pause_ms"] + 0.01
    for rate, count, ms in [
        ("sustained_tok_s", 4, "predicted_ms"),
        ("predicted_per_second", 5, "predicted_ms"),
        ("prompt_per_second", 2, "prompt_ms"),
    ]:
        assert timings[rate] == pytest.approx(1000 * count / timings[ms], rel=1e-2)
    assert (timings["draft_n"], timings["draft_n_accepted"]) == (0, 0)

    single = ask(daemon, max_tokens=1).timings
    assert single.pop("sustained_tok_s") is None
    assert all(math.isfinite(value) for value in single.values())


def test_an_overflow_in_the_model_fails_only_its_request(serve, write_model):
    model = scripted_checkpoint(HELLO)
    model.weights["model.embed_tokens.weight"][ord(",")] = np.inf
    daemon = serve(write_model(model))
    assert error_of(daemon.post(CHAT, body_for(CHAT)), 500)["code"] == "invalid_logits"

    *chunks, last = daemon.post(CHAT, body_for(CHAT, stream=True)).chunks()
    assert [chunk["choices"][0]["finish_reason"] for chunk in chunks] == [None, None]
    assert last["error"]["code"] == "invalid_logits"
    with pytest.raises(openai.APIError, match="overflowed"):
        list(daemon.client().chat.completions.create(model="m", messages=HI, stream=True))
    assert ask(daemon, max_tokens=1).text == "Hello"


def test_each_request_logs_one_line_with_timings_and_none_of_its_text(serve, hello_model):
    daemon = serve(hello_model)
    start = len(daemon.log())
    secret = [{"role": "user", "content": "secret"}]
    reply = daemon.post(CHAT, {"messages": secret, "user": "secret"}).json()
    daemon.post(CHAT, {"messages": secret, "model": "secret"})
    daemon.post(CHAT, {"messages": secret, "logit_bias": {"secret": 1}})
    daemon.post(CHAT, b'{"messages": secret')
    daemon.get("/health")
    daemon.get("/secret")
    lines = daemon.log()[start:].splitlines()
    statuses = [int(re.search(r"status=(\d+)", line)[1]) for line in lines]
    assert statuses == [200, 404, 400, 400, 404]
    assert re.search(rf"{CHAT} .*id={reply['id']} .*ttft_ms=\d.*sustained_tok_s=\d", lines[0])
    assert not re.search("secret|Hello", "".join(lines))


def test_a_stop_string_that_spells_a_special_token(say):
    daemon = say(b"ok", "<|im_start|>", b"more")
    assert ask_both_ways(daemon, TEXT).text == "okmore"
    answer = ask_both_ways(daemon, TEXT, stop="<|im_start|>")
    assert (answer.text, answer.finish) == ("ok", "stop")
