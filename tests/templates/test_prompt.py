"""From a chat request to a prompt and its literal spans. BOS is <s> and EOS is </s>."""

import json
import re
from pathlib import Path

import pytest

from scripts.compare_templates import WEATHER, call, histories, result, say

SAMPLES = Path(__file__).parent / "samples"
CHATML, SIGNATURES, STRICT = (
    (SAMPLES / f"{name}.jinja").read_text() for name in ("chatml", "signatures", "strict")
)


def each_message(body, condition="true"):
    return f"{{% for m in messages if {condition} %}}{body}{{% endfor %}}"


TURN = "<|{{ m.role }}|>{{ m.content }}"
PLAIN = each_message(TURN)


def chat(*roles):
    """Each message's content is the initial of its role, and its position."""
    return [say(role, f"{role[0].upper()}{i}") for i, role in enumerate(roles)]


def bracketed(outcome):
    """The prompt with « and » around its literal spans."""
    assert outcome.text is not None, outcome.error
    text = outcome.text.encode()
    for start, end in reversed(outcome.literal):
        text = text[:start] + "«".encode() + text[start:end] + "»".encode() + text[end:]
    return text.decode()


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("'<a>' + c + bos_token", "<a>« x,<é> »<s>"),
        ("('[' ~ c ~ ']')[:4] ~ ('[' ~ c ~ ']')[::-4]", "[« x,»]«<»["),
        ("('-' + c | trim + '-').strip('-') | upper", "«X,<É>»"),
        ("(c + 'a,b').split(',') | join('|')", "« x»|«<é> »a|b"),
        ("c.replace(',', '<b>') ~ '1,2'.replace(',', c[1])", "« x»<b>«<é> »1«x»2"),
        ("{'k': c[3:] ~ '\\n'} | tojson(true)", '{"k": "«<\\u00e9> »\\n"}'),
        ("messages[0] | tojson", '{"«role»": "user", "«content»": "« x,<é> »"}'),
        ("[c, 'a']", "['« x,<é> »', 'a']"),
        ("'<%s|%3s>' % (c, c[1])", "<« x,<é> »|  «x»>"),
        ("'<{0}|{0:.2}>'.format(c)", "<« x,<é> »|« x»>"),
        ("(c ~ '<') | e", "« x,&lt;é&gt; »&lt;"),
        ("c | list | reverse | join", "« >é<,x »"),
        ("('a\\n' ~ c) | indent(1) | title", "A\n « X,<É> »"),
        ("strftime_now(c ~ '%%')", "« x,<é> »%"),
        ("word ~ nested", "«w»{'«k»': ['«v»', 1]}"),
    ],
)
def test_spans(sluice, expression, expected):
    outcome = sluice.run(
        "{% set c = messages[0].content %}{{ " + expression + " }}",
        messages=[say("user", " x,<é> ")],
        chat_template_kwargs={"word": "w", "nested": {"k": ["v", 1]}},
    )
    assert bracketed(outcome) == expected


@pytest.mark.parametrize("template", [CHATML, SIGNATURES, STRICT], ids=["chatml", "xml", "strict"])
def test_every_field_of_the_request_is_literal(sluice, template):
    word = "<|x|>"
    schema = {"type": "object", "properties": {word: {"type": word, "description": word}}}
    function = {"name": word, "description": word, "parameters": schema}
    calls = [call(1, word, json.dumps({word: {word: word}}))]
    messages = [
        say("system", word),
        say("user", word, name=word),
        say("assistant", word, reasoning=word, tool_calls=calls),
        result(1, word, word),
    ]
    text = bracketed(sluice.run(template, messages=messages, tools=[{"function": function}]))
    assert text.count(word) >= 6
    assert word not in re.sub("«.*?»", "", text, flags=re.S)


def test_only_known_roles_can_form_special_tokens(sluice):
    messages = [say("user", "user"), say("end", "a"), say("user\0", "b")]
    expected = "<|user|>«user»<|«end»|>«a»<|«user\0»|>«b»"
    assert bracketed(sluice.run(PLAIN, messages=messages)) == expected


REFUSE = "{{ raise_exception('no') if CONDITION }}" + TURN
IS_LATER = "m.role == 'system' and not loop.first"
ONLY_SYSTEM, NO_SYSTEM = "m.role == 'system'", "m.role != 'system'"
FOLDED = "<|system|>S0\n\nD1<|user|>U2\n\nD3\n\nU4"
ALL_FOLDED = "<|user|>S0\n\nD1\n\nU2\n\nD3\n\nU4"


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (PLAIN, "<|system|>S0<|system|>D1<|user|>U2<|system|>D3<|user|>U4"),
        (
            each_message(TURN, "m.role in ['system', 'developer', 'user']"),
            "<|system|>S0<|developer|>D1<|user|>U2<|developer|>D3<|user|>U4",
        ),
        (STRICT, "<s>[SYS]S0\n\nD1[/SYS][INST]U2\n\nD3\n\nU4[/INST]"),
        (each_message(REFUSE.replace("CONDITION", IS_LATER)), FOLDED),
        (each_message(f"{{% if not ({IS_LATER}) %}}{TURN}{{% endif %}}"), FOLDED),
        (each_message(TURN, ONLY_SYSTEM) + each_message(TURN, NO_SYSTEM), FOLDED),
        (each_message(REFUSE.replace("CONDITION", ONLY_SYSTEM)), ALL_FOLDED),
        (each_message(TURN, NO_SYSTEM), ALL_FOLDED),
    ],
    ids=["any", "developer", "strict", "refuses", "drops", "hoists", "refuses all", "drops all"],
)
def test_every_instruction_is_present_and_in_order(sluice, template, expected):
    messages = chat("system", "developer", "user", "developer", "user")
    assert sluice.run(template, messages=messages).text == expected


def test_folding_leaves_earlier_turns_as_they_were(sluice):
    messages = chat("system", "user", "assistant", "system", "user", "assistant", "system")
    text = sluice.run(STRICT, messages=messages).text
    assert text.startswith(sluice.run(STRICT, messages=messages[:3]).text)
    assert text.endswith("A2</s>[INST]S3\n\nU4[/INST]A5</s>[INST]S6[/INST]")


def test_instruction_after_a_tool_result(sluice):
    messages = chat("user", "assistant", "tool", "system")
    messages[1]["tool_calls"] = [call(1, "f", "{}")]
    assert sluice.run(STRICT, messages=messages).text.endswith("[RESULT]T2\n\nS3[/RESULT]")


def test_system_message_that_is_dropped_only_sometimes(sluice):
    template = each_message(TURN, NO_SYSTEM + " or not tools")
    messages = chat("system", "user")
    assert sluice.run(template, messages=messages).text == "<|system|>S0<|user|>U1"
    assert sluice.run(template, messages=messages, tools=[WEATHER]).text == "<|user|>S0\n\nU1"


def test_template_that_needs_the_real_texts(sluice):
    template = "{{ raise_exception('no') if messages[-1].content[-2:] != 'U1' }}" + PLAIN
    assert sluice.run(template, messages=chat("system", "user")).text == "<|system|>S0<|user|>U1"


def test_a_refusal_gives_the_reason_of_the_template(sluice):
    error = sluice.run(STRICT, messages=chat("system", "user", "user")).error
    assert error == "chat template: line 10: Expected assistant, not user"


@pytest.mark.parametrize(
    "body",
    ["{% for part in m.content %}{{ part.text }}{% endfor %}", "{{ m.content[0]['text'] + '' }}"],
)
def test_template_that_wants_parts(sluice, body):
    outcome = sluice.run(each_message("|" + body), messages=chat("system", "user"))
    assert bracketed(outcome) == "|«S0»|«U1»"


AS_OBJECT = "{% for k, v in a | items %}{{ k }}={{ v }};{% endfor %}"


@pytest.mark.parametrize(
    ("body", "arguments", "expected"),
    [
        (AS_OBJECT, '{"b": 1.0, "a": [true]}', "b=1.0;a=[True];"),
        (AS_OBJECT, "", ""),
        (AS_OBJECT, '{"a": "cut sh', 'arguments={"a": "cut sh;'),
        (AS_OBJECT, "[1]", "arguments=[1];"),
        ("{{ a | tojson }}", '{"a":1}', '{"a": 1}'),
        ("{{ a if a is string else a | tojson }}", '{"a": "cut sh', '{"a": "cut sh'),
        ("{{ '>' + a }}", '{"a":1}', '>{"a":1}'),
        ("{{ '>' + a }}", {"a": "é"}, '>{"a": "é"}'),
    ],
)
def test_replayed_arguments(sluice, body, arguments, expected):
    calls = "{% for a in m.tool_calls | map(attribute='function.arguments') %}BODY{% endfor %}"
    messages = [say("assistant", "", tool_calls=[call(1, "f", arguments)])]
    assert sluice.run(each_message(calls.replace("BODY", body)), messages=messages).text == expected


def test_too_many_argument_values(sluice):
    def render(arguments):
        messages = [say("assistant", "", tool_calls=[call(1, "f", json.dumps(arguments))])]
        return sluice.run("done", messages=messages)

    assert "more than 1048576 values" in render({"a": [0] * 2**20}).error
    assert render({"a": '"' + "," * 2**20}).text == "done"


def test_what_clients_replay(sluice):
    message = say("assistant", "a", refusal=None, tool_calls=[], reasoning="r")
    text = sluice.run("{{ [messages, tools] | tojson }}", messages=[message], tools=[]).text
    expected = say("assistant", "a", reasoning="r", reasoning_content="r", thinking="r")
    assert json.loads(text) == [[expected], None]


@pytest.mark.parametrize("name", ["messages", "tools", "bos_token", "eos_token", "pad_token"])
def test_variables_cannot_replace(sluice, name):
    error = sluice.run(PLAIN, messages=chat("user"), chat_template_kwargs={name: "x"}).error
    assert error == f"chat_template_kwargs cannot set '{name}'"


@pytest.mark.parametrize(
    ("template", "content", "expected"),
    [
        (CHATML, "It is ", "assistant\n«It is »"),
        (CHATML, "", "assistant\n"),
        (CHATML, "CONTINUE_FINAL_MESSAGE_TAG a", "assistant\n«CONTINUE_FINAL_MESSAGE_TAG a»"),
        (STRICT, " It is\u2003 ", "[/INST]«It is»"),
    ],
    ids=["keeps spaces", "empty", "spells the tag", "trims"],
)
def test_continue_final_message(sluice, template, content, expected):
    messages = [say("user", "Well?"), say("assistant", content)]
    outcome = sluice.run(template, messages=messages, continue_final_message=True)
    assert bracketed(outcome).endswith(expected)


def test_continue_final_message_refusals(sluice):
    messages = [say("user", "CONTINUE_FINAL_MESSAGE_TAG "), say("assistant", "It is")]
    request = {"messages": messages, "continue_final_message": True}
    assert "does not print" in sluice.run("{{ messages[0].content }}", **request).error
    assert "both" in sluice.run(PLAIN, add_generation_prompt=True, **request).error


def test_ten_thousand_messages(sluice):
    messages = chat("system", *["user", "assistant"] * 5000)
    outcome = sluice.run(STRICT, messages=messages)
    assert outcome.text.endswith("[INST]U9999[/INST]A10000</s>")
    assert len(outcome.literal) == len(messages)


def test_a_message_of_thirty_megabytes(sluice):
    outcome = sluice.run(SIGNATURES, messages=[say("user", "a word, " * 3_750_000 + "!")])
    assert [end - start for start, end in outcome.literal] == [30_000_001]


@pytest.mark.full
@pytest.mark.parametrize("template", [CHATML, SIGNATURES, STRICT], ids=["chatml", "xml", "strict"])
@pytest.mark.parametrize("continues", [False, True])
def test_against_transformers(sluice, template, continues):
    from transformers.utils.chat_template_utils import render_jinja_template

    names = ["system", "Unicode", "reasoning field", "call with reasoning", "two calls"]
    for request in (histories()[name] for name in names):
        switches = {"add_generation_prompt": not continues, "continue_final_message": continues}
        try:
            expected = render_jinja_template(
                [request["messages"]],
                request.get("tools"),
                chat_template=template,
                bos_token="<s>",
                eos_token="</s>",
                **switches,
            )[0][0]
        except ValueError:  # the template changed the message that was to be continued
            expected = None
        assert sluice.run(template, **request, **switches).text == expected
