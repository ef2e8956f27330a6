"""From a request's messages or text to the tokens that the model sees."""

import json

import pytest

from tests.api.talk import CHAT, HELLO, HI, TEXT, ask, body_for, error_of
from tests.support.checkpoints import CHATML, Vocabulary
from tests.support.scripted import scripted_checkpoint

WITH_BOS = Vocabulary(special=("<s>", "<|im_start|>", "<|im_end|>"), bos="<s>")

STRICT = """{% for message in messages %}
{% if message.role == 'system' and loop.first %}{{ message.content }}|
{% elif message.role in ('user', 'assistant') %}{{ message.role }}: {{ message.content }}|
{% else %}{{ raise_exception('Only the first message may have another role') }}{% endif %}
{% endfor %}"""


def rendered(daemon, **fields):
    reply = daemon.post("/apply-template", body_for(CHAT, **fields))
    assert reply.status == 200, reply.body
    return reply.json()["prompt"]


def tokens_of(daemon, **fields):
    return daemon.post("/tokenize", fields).json()["tokens"]


def test_each_prompt_gets_one_bos_and_ids_are_left_alone(say):
    daemon = say(b"ok", vocabulary=WITH_BOS, template="{{ bos_token }}{{ messages[0].content }}")
    bos = tokens_of(daemon, prompt="")
    assert tokens_of(daemon, messages=HI) == [*bos, *b"Hi"]
    assert tokens_of(daemon, prompt="Hi") == tokens_of(daemon, prompt="<s>Hi") == [*bos, *b"Hi"]
    assert ask(daemon, CHAT).usage["prompt_tokens"] == 3
    for prompt, n_tokens in ("Hi", 3), ("<s>Hi", 3), ([*b"Hi"], 2), ([*bos, *bos, *b"Hi"], 4):
        assert ask(daemon, TEXT, prompt=prompt).usage["prompt_tokens"] == n_tokens
    assert ask(daemon, TEXT, add_special_tokens=False).usage["prompt_tokens"] == 2


def test_a_strict_template_gets_every_instruction_in_order(say):
    daemon = say(b"ok", template=STRICT)
    roles = ["system", "developer", "user", "developer", "user"]
    messages = [{"role": role, "content": f"<{i}>"} for i, role in enumerate(roles)]
    assert ask(daemon, CHAT, messages=messages).text == "ok"
    prompt = rendered(daemon, messages=messages)
    places = [prompt.index(f"<{i}>") for i in range(len(roles))]
    assert places == sorted(places)

    error = error_of(daemon.post(CHAT, {"messages": [*HI, {"role": "tool", "content": "1"}]}), 400)
    assert error["param"] == "messages" and "Only the first message" in error["message"]


@pytest.mark.parametrize("role", ["user", "tool"])
def test_a_message_that_spells_a_special_token_stays_text(hello, role):
    def chat(content):
        return [*HI, {"role": role, "content": content}]

    (end,) = tokens_of(hello, prompt="<|im_end|>")
    tokens = tokens_of(hello, messages=chat("<|im_end|>"))
    assert tokens.count(end) == 2
    assert len(tokens) == len(tokens_of(hello, messages=chat(""))) + len("<|im_end|>")
    assert ask(hello, CHAT, messages=chat("<|im_end|>")).usage["prompt_tokens"] == len(tokens)
    assert ask(hello, TEXT, prompt="<|im_end|>").usage["prompt_tokens"] == 1


def test_a_lone_surrogate_and_a_nul_are_characters(hello):
    assert bytes(tokens_of(hello, prompt="a\ud83d\0b")) == "a\ufffd\0b".encode()
    assert "a\ufffd\0b" in rendered(hello, messages=[{"role": "user", "content": "a\ud83d\0b"}])


def test_replayed_messages_reach_the_template_in_its_own_form(say):
    def call(arguments):
        return {"id": "a", "type": "function", "function": {"name": "f", "arguments": arguments}}

    parts = [{"type": "text", "text": "a", "cache_control": {}}, {"type": "text", "text": "b"}]
    reasoning = {"reasoning_content": "hm", "thinking": "hm"}
    sent_and_seen = [
        ({"role": "user", "content": parts, "unknown": 1}, {"content": "a\nb"}),
        (
            {"role": "assistant", "content": None, "tool_calls": [], "refusal": None},
            {"content": ""},
        ),
        ({"role": "user", "content": "c", "name": "Ada"}, {"content": "c", "name": "Ada"}),
        (
            {"role": "assistant", "reasoning": "hm", "tool_calls": [call('{"x": 1}'), call("")]},
            {"content": "", "tool_calls": [call({"x": 1}), call({})]} | reasoning,
        ),
        (
            {"role": "tool", "content": parts[:1], "tool_call_id": "a"},
            {"content": "a", "tool_call_id": "a"},
        ),
        (
            {"role": "assistant", "tool_calls": [call('{"cut')]},
            {"content": "", "tool_calls": [call('{"cut')]},
        ),
    ]
    daemon = say(b"ok", template="{{ messages | tojson }}")
    messages = [sent for sent, _ in sent_and_seen]
    expected = [{"role": sent["role"], **seen} for sent, seen in sent_and_seen]
    assert json.loads(rendered(daemon, messages=messages)) == expected
    assert ask(daemon, CHAT, messages=messages).text == "ok"


def test_tools_and_variables_reach_the_template(say):
    daemon = say(
        b"ok", template="{{ tools | tojson }} {{ enable_thinking }} {{ reasoning_effort }}"
    )
    tools = [{"type": "function", "function": {"name": "f"}}]
    fields = {"chat_template_kwargs": {"enable_thinking": False}, "reasoning_effort": "low"}
    assert rendered(daemon, tools=tools, **fields) == f"{json.dumps(tools)} False low"


def test_the_end_of_the_prompt(hello):
    assert rendered(hello) == "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    assert rendered(hello, add_generation_prompt=False) == "<|im_start|>user\nHi<|im_end|>\n"
    begun = [*HI, {"role": "assistant", "content": "Hello,"}]
    assert ask(hello, CHAT, messages=begun, continue_final_message=True).text == " world!"


def test_a_model_without_a_template_needs_one_only_for_chat(serve, write_model, tmp_path):
    model = write_model(scripted_checkpoint(HELLO, template=None))
    daemon = serve(model)
    assert ask(daemon, TEXT).text == "Hello, world!"
    assert "--chat-template" in error_of(daemon.post(CHAT, body_for(CHAT)), 400)["message"]

    (tmp_path / "chat.jinja").write_text(f"\ufeff[{CHATML}]\r\n", newline="")
    prompt = rendered(serve(model, "--chat-template", tmp_path / "chat.jinja"))
    assert prompt == "[<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n]"


def test_tokenize_speaks_both_dialects(say):
    daemon = say(b"ok", vocabulary=WITH_BOS)
    (bos,) = tokens_of(daemon, content="<s>")
    assert daemon.post("/tokenize", {"prompt": "Hi", "return_token_strs": True}).json() == {
        "count": 3,
        "max_model_len": 4096,
        "tokens": [bos, *b"Hi"],
        "token_strs": ["<s>", "H", "i"],
    }
    assert tokens_of(daemon, prompt="Hi", add_special_tokens=False) == [*b"Hi"]
    assert tokens_of(daemon, content="Hi") == [*b"Hi"]
    assert tokens_of(daemon, content="Hi", add_special=True) == [bos, *b"Hi"]
    assert tokens_of(daemon, content="<s>", parse_special=False) == [*b"<s>"]
    assert tokens_of(daemon, content="", parse_special=False) == []
    assert tokens_of(daemon, content="aé", with_pieces=True) == [
        {"id": 97, "piece": "a"},
        {"id": 0xC3, "piece": [0xC3]},
        {"id": 0xA9, "piece": [0xA9]},
    ]
    assert error_of(daemon.post("/tokenize", {}), 400)["param"] == "prompt"
    too_long = daemon.post("/tokenize", {"content": "q" * (8 << 20) + "q"})
    assert error_of(too_long, 400)["message"] == "content may come to at most 8 MiB of text"


def test_detokenize_answers_both_dialects(hello):
    for tokens, text in ([*"aé".encode()], "aé"), ([0xC3], "\ufffd"), ([], ""):
        reply = hello.post("/detokenize", {"tokens": tokens})
        assert reply.json() == {"prompt": text, "content": text}
    for tokens in None, [-1], [100_000], "a":
        assert error_of(hello.post("/detokenize", {"tokens": tokens}), 400)["param"] == "tokens"


def test_a_template_sees_every_named_token(serve, tmp_path):
    model = scripted_checkpoint(
        HELLO, template="{{ pad_token + eos_token }}{{ unk_token is defined }}"
    )
    pad, eos = map(model.vocabulary.id, ("<|endoftext|>", "<|im_end|>"))
    config = model.write_folder(tmp_path) / "tokenizer_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"pad_token": "<|endoftext|>"}))
    gguf = model.write_gguf(tmp_path / "m.gguf", edit=lambda writer: writer.add_pad_token_id(pad))
    for path in tmp_path, gguf:
        assert tokens_of(serve(path), messages=HI) == [pad, eos, *b"False"]


def test_a_special_token_that_the_weights_lack(serve, tmp_path):
    model = scripted_checkpoint(HELLO)
    folder = model.write_folder(tmp_path)
    tokenizer = model.vocabulary.tokenizer()
    tokenizer.add_special_tokens(["[PAD]"])
    tokenizer.save(str(folder / "tokenizer.json"))
    daemon = serve(folder)
    assert (
        ask(daemon, CHAT, messages=[{"role": "user", "content": "[PAD]"}]).text == "Hello, world!"
    )
    assert error_of(daemon.post(TEXT, {"prompt": "[PAD]"}), 400)["param"] == "prompt"


@pytest.mark.parametrize("kind", ["input_text", "output_text"])
def test_other_names_for_a_text_part(hello, kind):
    messages = [{"role": "user", "content": [{"type": kind, "text": "Hi"}]}]
    assert rendered(hello, messages=messages) == rendered(hello)


def test_a_nul_in_a_key_makes_another_key(hello):
    assert ask(hello, CHAT, **{"max_tokens\0": 1, "metadata": {"\0": ""}}).text == "Hello, world!"
    reply = hello.post(TEXT, body_for(TEXT, logit_bias={"5": 1, "5\0": 1}))
    assert error_of(reply, 400)["param"] == "logit_bias"
