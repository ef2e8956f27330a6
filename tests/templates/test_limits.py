"""Past a limit there is a clear error. Below them, work that was quadratic would hit one."""

import pytest

LOOPS = "{% for a in range(100000) %}{% for b in range(100000) %}BODY{% endfor %}{% endfor %}"


def grown(start, step, times, then="ns.v"):
    return (
        f"{{% set ns = namespace(v={start}) %}}{{% for i in range({times}) %}}"
        f"{{% set ns.v = {step} %}}{{% endfor %}}{{{{ {then} }}}}"
    )


@pytest.mark.parametrize(
    "template",
    [
        LOOPS.replace("BODY", ""),
        "{% set s = 'a' * 5000000 %}" + LOOPS.replace("BODY", "{{ 'ab' in s }}"),
        "{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(60) }}",
        grown("[]", "[ns.v, ns.v]", 80, "ns.v == ns.v"),
        grown("()", "(ns.v, ns.v)", 80, "{ns.v: 1}"),
        "{{ ('a' * 3000000).rfind('a' * 1500000 ~ 'b') }}",
    ],
)
def test_time(sluice, template):
    assert "took longer than 50 ms" in sluice.run(template, variables={}, max_cpu_ms=50).error


@pytest.mark.parametrize(
    "template",
    [
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
        "{% macro f(a=f()) %}{% endmacro %}{{ f() }}",
        "{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}",
        "{% set ns = namespace() %}{% set ns.a = ns %}{{ ns }}",
        "{{ " + "(" * 9999 + ")" * 9999 + " }}",
        "{{ " + "[" * 9999 + "]" * 9999 + " }}",
        "{{ " + "- " * 9999 + "1 }}",
        "{{ " + "not " * 9999 + "1 }}",
        "{{ 1" + "|abs" * 9999 + " }}",
        "{{ 1" + " if 1 else 1" * 9999 + " }}",
        "{% set " + "(" * 9999 + "a" + ")" * 9999 + " = 1 %}",
        "{% if 1 %}" * 9999,
        grown("[]", "[ns.v]", 9999),
        grown("{}", "{'a': ns.v}", 9999, "ns.v | tojson"),
        grown("[]", "[ns.v]", 9999, "ns.v < [ns.v]"),
        grown("()", "(ns.v,)", 9999, "{ns.v: 1}"),
        grown("[1]", "[ns.v]", 9999, "ns.v | map(*['map'] * 9999) | list"),
    ],
    ids=lambda template: template[:60],
)
def test_depth(sluice, template):
    assert "more than 1000 deep" in sluice.run(template, variables={}).error


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ 'ab' * 10 ** 18 }}", "longer than 128 MiB"),
        ("{{ 'a'.center(10 ** 9) }}", "longer than 128 MiB"),
        ("{{ '%999999999s' % 1 }}", "longer than 128 MiB"),
        ("{{ [1] | tojson(indent=10 ** 9) }}", "longer than 128 MiB"),
        (grown("'a'", "ns.v + ns.v", 40), "longer than 128 MiB"),
        ("{{ [1, 2] * 10 ** 18 }}", "more than 1024 MiB"),
        ("{{ [1] * 10 ** 8 }}", "more than 1024 MiB"),
        ("{{ range(100001) }}", "more than 100000 items"),
        ("a" * 1048577, "larger than 1048576 bytes"),
    ],
    ids=lambda text: text[:40],
)
def test_size(sluice, template, message):
    assert message in sluice.run(template, variables={}).error


@pytest.mark.parametrize(
    ("start", "step", "length"),
    [
        ("''", "ns.v + text", 5_000_000),
        ("''", "text ~ ns.v", 5_000_000),
        ("''", "'<' + ns.v + text + '>'", 5_100_000),
        ("''", "ns.v + text if ns.v | length >= 0 and not ns.v.endswith('.')", 5_000_000),
        ("[]", "ns.v + [text]", 50_000),
    ],
)
def test_growing_a_value_is_linear(sluice, start, step, length):
    template = grown(start, step, 50_000, "ns.v | length")
    assert sluice.run(template, variables={"text": "é" * 100}).text == str(length)


def test_a_loop_reuses_its_memory(sluice):
    template = "{% for i in range(1000) %}{{ (text ~ i).startswith('a') | int }}{% endfor %}"
    assert sluice.run(template, variables={"text": "a" * 1_000_000}).text == "1" * 1000


def test_indexing_a_long_string_is_linear(sluice):
    template = "{% for i in range(text | length) %}{{ text[i] }}{% endfor %}"
    assert sluice.run(template, variables={"text": "é🦉" * 50_000}).text == "é🦉" * 50_000


def test_a_large_dict(sluice):
    table = {f"key{i}": i % 10 for i in range(50_000)}
    text = sluice.run("{% for k in d %}{{ d[k] }}{% endfor %}", variables={"d": table}).text
    assert text == "0123456789" * 5000


def test_deep_input_is_refused(sluice):
    # As text, since Python's own encoder does not go this deep.
    job = '{"template": "{{ a }}", "variables": {"a": ' + "[" * 1500 + "]" * 1500 + "}}"
    assert "more than 1000 deep" in sluice.send(job).error
