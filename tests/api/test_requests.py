"""What is accepted, and what is refused with which words."""

import openai
import pytest

from tests.api.talk import CHAT, HI, TEXT, ask, body_for, error_of

both_endpoints = pytest.mark.parametrize("path", [CHAT, TEXT])
TOOL = {"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}

BAD_VALUES = {
    "model": [7],
    "temperature": [-0.1, 101, 1e300, "1", True],
    "top_p": [-0.1, 1.1],
    "min_p": [-0.1, 1.1],
    "top_k": [-2, 1.5, "5"],
    "repetition_penalty": [0, -1, 1e-30, 1e30],
    "repeat_penalty": [0],
    "frequency_penalty": [-2.1, 1e39],
    "presence_penalty": [2.1],
    "seed": [1.5, "1", str(2**63), 2**64, -(2**63) - 1, 1e19, True],
    "max_tokens": [0, -1, 1.5, "5", -(10**30)],
    "max_completion_tokens": [0],
    "stop": [5, [5], {}, ["a"] * 65, "a" * 4097],
    "stop_token_ids": [5, [-1], [100_000], [1.5], ["1"], [1] * 257],
    "logit_bias": [
        [[1, 1]],
        {"x": 1},
        {"": 1},
        {"-1": 1},
        {"01": 1},
        {"100000": 1},
        {str(2**64 + 1): 1},
        {"1": 101},
        {"1": "1"},
        {str(token): 1 for token in range(1025)},
    ],
    "logprobs": [21, -1, "1"],
    "stream": ["true", 1],
    "stream_options": [True],
    "ignore_eos": [1],
    "cache_salt": [1],
    "priority": [0.5, "1"],
    "tools": [{}],
}

UNSUPPORTED = {
    "n": 2,
    "best_of": 2,
    "echo": True,
    "suffix": "end",
    "min_tokens": 1,
    "prompt_logprobs": 0,
    "tools": [TOOL],
    "tool_choice": "required",
    "functions": [TOOL["function"]],
    "response_format": {"type": "json_object"},
    "guided_json": {},
    "grammar": 'root ::= "a"',
    "modalities": ["text", "audio"],
    "web_search_options": {},
    "chat_template": "{{ 1 }}",
    "mirostat": 2,
}

NEUTRAL = {
    "n": 1,
    "best_of": 1,
    "echo": False,
    "suffix": "",
    "min_tokens": 0,
    "tools": [],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "response_format": {"type": "text"},
    "modalities": ["text"],
    "typical_p": 1.0,
    "logprobs": False,
    "logit_bias": [],
    "top_k": -1,
    "stop": [],
    "model": "",
    "user": "someone",
    "stream_options": {"unknown": 1},
    "unknown": {"deep": [10**40, "\ud83d", "\0"]},
}


def refusal(daemon, path, **fields):
    error = error_of(daemon.post(path, body_for(path, **fields)), 400)
    assert error["param"] in error["message"]
    return error


@both_endpoints
@pytest.mark.parametrize("field", BAD_VALUES)
def test_a_bad_value_is_refused_by_name(hello, path, field):
    for value in BAD_VALUES[field]:
        assert refusal(hello, path, **{field: value})["param"] == field, value


@both_endpoints
@pytest.mark.parametrize("field", UNSUPPORTED)
def test_what_cannot_be_honoured_is_refused(hello, path, field):
    error = refusal(hello, path, **{field: UNSUPPORTED[field]})
    assert (error["param"], error["code"]) == (field, "unsupported_parameter")


@both_endpoints
def test_neutral_null_and_unknown_fields_change_nothing(hello, path):
    for fields in (
        NEUTRAL,
        dict.fromkeys([*BAD_VALUES, *UNSUPPORTED]),
        {"tools": [TOOL], "tool_choice": "none"},
    ):
        assert ask(hello, path, **fields).text == "Hello, world!"


def user(content):
    return [{"role": "user", "content": content}]


def replayed(call):
    return [*HI, {"role": "assistant", "tool_calls": [call]}]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"messages": None}, "messages"),
        ({"messages": []}, "messages"),
        ({"messages": "Hi"}, "messages"),
        ({"messages": [*HI, "Hi"]}, "messages[1]"),
        ({"messages": [{"content": "Hi"}]}, "messages[0].role"),
        ({"messages": [{"role": "user\0", "content": "Hi"}]}, "messages[0].role"),
        ({"messages": user(None)}, "messages[0].content"),
        ({"messages": user(5)}, "messages[0].content"),
        ({"messages": user(["Hi"])}, "messages[0].content[0]"),
        ({"messages": user([{"type": "text"}])}, "messages[0].content[0].text"),
        ({"messages": user([{"type": "image_url"}])}, "messages[0].content[0].type"),
        ({"messages": replayed({"id": "a"})}, "messages[1].tool_calls[0].function"),
        ({"messages": replayed({"function": {}})}, "messages[1].tool_calls[0].function.name"),
        (
            {"messages": replayed({"function": {"name": "f", "arguments": 5}})},
            "messages[1].tool_calls[0].function.arguments",
        ),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"top_logprobs": 21, "logprobs": True}, "top_logprobs"),
        ({"stream_options": {"include_usage": 1}}, "stream_options.include_usage"),
        ({"chat_template_kwargs": []}, "chat_template_kwargs"),
        ({"chat_template_kwargs": {"eos_token": "x"}}, "chat_template_kwargs"),
        ({"continue_final_message": True, "add_generation_prompt": True}, "continue_final_message"),
    ],
)
def test_a_bad_chat_request_is_refused_by_path(hello, fields, param):
    assert refusal(hello, CHAT, **fields)["param"] == param


@pytest.mark.parametrize(
    "prompt", [None, "", [], [[]], 5, [-1], [100_000], [1.5], [1, "a"], ["a", "b"], [[1], [2]]]
)
def test_a_bad_prompt_is_refused(hello, prompt):
    assert refusal(hello, TEXT, prompt=prompt)["param"] == "prompt"


@pytest.mark.parametrize("prompt", ["Hi", ["Hi"], [72, 105], [[72, 105]]])
def test_each_form_of_one_prompt(hello, prompt):
    assert ask(hello, prompt=prompt).usage["prompt_tokens"] == 2


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "invalid JSON"),
        (b'{"prompt": "Hi",}', "line 1, column 17"),
        (b'{"prompt": "\xf0\x9f"}', "invalid JSON"),
        (b'{"prompt": "Hi", "temperature": NaN}', "invalid JSON"),
        (b'{"prompt": "Hi", "temperature": 1e999}', "overflow"),
        (b"[]", "JSON object"),
        (b"[" * 100_000, "depth"),
        (b"[" + b"{}," * 2_000_000 + b"{}]", "more than 1048576 values"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body_is_refused(hello, body, words):
    assert words in error_of(hello.post(TEXT, body), 400)["message"]


@both_endpoints
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("length", [4096, 3_000_000])
def test_an_over_long_prompt_is_refused_in_the_words_that_agents_know(hello, path, stream, length):
    text = "q" * length
    error = refusal(hello, path, prompt=text, messages=user(text), stream=stream)
    assert error["code"] == "context_length_exceeded"
    assert error["message"].startswith("This model's maximum context length is 4096 tokens")


def test_the_longest_prompt_leaves_room_for_one_token(hello):
    answer = ask(hello, prompt=[65] * 4095)
    assert (answer.text, answer.finish) == ("Hello", "length")
    assert refusal(hello, TEXT, prompt=[65] * 4096)["code"] == "context_length_exceeded"


def test_models_by_any_of_their_names(serve, hello_model):
    client = serve(hello_model, "--served-model-name", 'org/n "1"').client()
    assert [model.id for model in client.models.list()] == ["m", 'org/n "1"']
    assert client.models.retrieve('org/n "1"').max_model_len == 4096
    assert client.chat.completions.create(model='org/n "1"', messages=HI).model == 'org/n "1"'
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("org")
    for name in "other", "m\0", "é" * 101, "a" + "é" * 101:
        with pytest.raises(openai.NotFoundError) as raised:
            client.chat.completions.create(model=name, messages=HI)
        assert (raised.value.code, raised.value.param) == ("model_not_found", "model")
        assert "'m', 'org/n \"1\"'" in raised.value.body["message"]
