"""The interpreter against live jinja2."""

import random
import struct
import sys
import unicodedata
from pathlib import Path

import pytest

from scripts.compare_templates import compare, conversations, reference
from tests.templates.generator import REQUEST_LETTERS, TEMPLATE_LETTERS, VARIABLES, Generator

SAMPLES = sorted((Path(__file__).parent / "samples").glob("*.jinja"))

EXPRESSIONS = r"""
1e15, 1e16, 0.0001, 0.00001, 5e-324, 1.7976931348623157e308, -0.0, 0.1 + 0.2, 100.0, 1_0.5E+1
0b11, 0o17, 0XfF, 00, 9223372036854775807, 2 ** 3 ** 2, 2 ** -1, -7 // 2, -7 % 2, 7.5 % -2
[none, true, missing, (1,), (), {'a': {}}, range(3), range(9, 0, -2)[1:], d.keys()]
'\x41\u00e9\U0001F989\101\0\d\'' "\"", "it's", '\a\b\f\v\x7f\xa0\u200b'
[x * 1e308, -x * 1e308, x * 1e308 * 0, {1: 2, none: 3, 1.5: 4, false: 5}] | tojson
[t, '\x7f\b'] | tojson(ensure_ascii=true), mixed | tojson(indent='\t'), mixed | tojson(indent=0)
{1: 'a', 1.0: 'b', true: 'c', (1, 2): 3}, 9007199254740993 == 9007199254740992.0
d.items is callable, d['items'], d.pop is defined, d['pop'], rows[0]['items'] is callable
mixed.3.1, words[9], words[-1], words['a'], nothing.a, n[0], d[[]], d | attr('b')
missing | length, missing | list, missing ~ 'a', missing == missing, 1 in missing
missing is sequence, 'a<b'.partition('<' | safe), ('a<b' | safe).rpartition('<')
'<' | safe + '<', '<' + '<' | safe, '<' | safe ~ '<', ('<a' | safe | upper) + '&', '<' | e | e
'ΟΔΟΣ ΟΔΟΣ. Σ' | lower, 'ß ǆ ﬃ ŉ' | upper, 'ǆa ßb'.title(), 'İ' | lower, "it's a-b" | title
'1e3' | int, '0x1f' | int(base=0), '1__0' | int(7), ' nan ' | float, '0x1' | float, 2.9 | int
2.5 | round, 3.5 | round, 2.675 | round(2), 2.1 | round(0, 'ceil'), 7 | round
[] | select and 1, [] | first, rows | groupby('v') | map(attribute='grouper') | list
dict([('a', 1)], b=2), namespace(a=1), namespace({'a': 1}).a, range(*[1, 4]) | list
'abc'.find('', 4), 'abc'.count(''), 'abc'.startswith('', 4), 'a  b '.split(none, 1), ''.split(',')
'ab'.center(5, '*'), 'abc'.center(6, '*'), '-5'.zfill(4), 'ab'.replace('', '-')
'a\x1cb\r\nc\n'.splitlines(), 'a\n\nb\n' | indent(1, true)
1 if false, 1 if false else 2 if false else 3, not 1 == 2, 1 < 2 < 2, - - 1, 1 is not in [2]
strftime_now('%Y %% %B')
""".strip().splitlines()

STATEMENTS = [
    "{% for i in [1] %}{{ n }}{% endfor %}{% set n = 9 %}",
    "{% for i in [1] %}{{ n }}{% endfor %}{% if false %}{% set n = 9 %}{% endif %}",
    "{% set a = 1 %}{% for i in [1, 2] %}{{ a }}{% set a = a + i %}{{ a }}{% endfor %}{{ a }}",
    "{% macro f() %}{{ a }}{{ g() }}{% endmacro %}{% macro g() %}g{% endmacro %}"
    "{% set a = 1 %}{{ f() }}{% set a = 2 %}{{ f() }}",
    "{% macro f() %}{{ i }}{% endmacro %}{% for i in [1] %}[{{ f() }}]{% endfor %}",
    "{% macro f(a, b=2) %}{{ a, b, varargs, kwargs }}{% endmacro %}"
    "{{ f() }}{{ f(1, 3, 4, c=5) }}{{ f(1, a=2) }}{{ f(*[1], **{'b': 7}) }}",
    "{% macro f(k) %}{{ k }}{{ f(k - 1) if k }}{% endmacro %}{{ f(100) }}",
    "{% macro f() %}{{ caller is defined }}{% endmacro %}{{ f() }}{% call f() %}{% endcall %}",
    "{% for a in [1, [2, [3]], []] recursive %}"
    "{{ loop.depth }}{{ loop(a) if a is iterable }}{% else %}none{% endfor %}",
    "{% for a, (b, c) in [(1, 'xy')] %}{{ a, b, c }}{% endfor %}",
    "{% for a in [1, 2] %}{% break %}{% else %}else{% endfor %}",
    "{% for a in [1, 2] %}{% for b in [] %}{% else %}{% break %}{% endfor %}{{ a }}{% endfor %}",
    "{% for a in 'ab' %}{% for b in 'c' if loop.first %}{{ a }}{% endfor %}{% endfor %}",
    "{% set ns = namespace(n=0) %}{% for a in range(9) if ns.n < 3 %}"
    "{% set ns.n = ns.n + 1 %}{{ a }}{% endfor %}",
    "{% set g = numbers | select %}{{ g | first }}{{ 1 in g }}{{ g | list }}{{ g | list }}",
    "{% set a = 'x' ~ s %}{% set b = a ~ 1 %}{% set c = a ~ 2 %}{{ b, c, 3 ~ a, 4 ~ a, a }}",
    "{% set a = [1] + [2] %}{% set b = a + [3] %}{% set c = a + [4] %}{{ a, b, c }}",
    "{% set ns = namespace() %}{% for i in [1] %}{% macro f() %}{{ n }}{% endmacro %}"
    "{% set ns.k, ns.t = 1, s ~ i %}{% endfor %}{{ ns }}",
    "{% set long = t * 99 %}{% for i in [700, 3, 1000, 999, 0] %}{{ long[i:i + 2] }}{% endfor %}",
    "{% if false %}{{ 1 | no_such_filter }}{% endif %}{% if true: %}{% print 1 %}{% endif %}",
    "{{ {'a': {'b': 1}} }}{{ '%}' }}{{ 'a\\\nb' }}{% set é = 1 %}{{ é }}\r\n\r\n",
    "{% if false %}" + "{% elif false %}" * 100 + "{% else %}last{% endif %}",
]

# Both refuse these.
MISTAKES = {
    "\n{{ missing.a }}": "line 2: 'missing' is undefined",
    "{{ d.missing + 1 }}": "'missing' is undefined",
    "{{ 'a'\n\n+ 1 }}": "line 3: cannot compute str + int",
    "{{ words.append(1) }}": "'append' is not allowed",
    "{{ s.__class__.mro() }}": "'__class__' is undefined",
    "{{ raise_exception('no\\n' ~ 'é' * 999) }}": "line 1: no éé",
    "{{ 1 // 0 }}": "division by zero",
    "{% for a in nothing %}{% endfor %}": "not none",
    "{% set a, b = [1] %}": "cannot unpack 1 values into 2",
    "{% set d.a = 1 %}": "namespace",
    "{{ words | select | length }}": "not generator",
    "{% macro f() %}{% endmacro %}{{ f(1) }}": "at most 0 arguments",
    "{{ s | trim(no=1) }}": "'trim' got an argument",
    "a\r\nb\r\n{{ 1 | no_such_filter }}": "line 3: the filter 'no_such_filter'",
    "{% if 1 %}\n": "expected 'endif'",
    "{% if 1 %}{% endfor %}": "expected 'endif' but found 'endfor'",
    "{% endif %}": "found 'endif'",
    "{% break %}": "outside a loop",
    "{% if false %}{% filter no_such %}{% endfilter %}{% endif %}": "the filter 'no_such'",
    "{% for loop in [] %}{% endfor %}": "cannot assign to 'loop'",
    "\n{{ (1 }}\n\n": "line 2: '{{' or a bracket after it is never closed",
    "{{ 'a }}": "never closed",
    "{# a": "never closed",
    "{{ }}": "expected an expression",
    "{{ 01 }}": "not a number",
}

# jinja2 renders these, and the error must name what is missing.
UNSUPPORTED = {
    "{% block a %}{% endblock %}": "the tag 'block'",
    "{{ s | wordwrap }}": "the filter 'wordwrap'",
    "{{ s.swapcase() }}": "str.swapcase",
    "{{ 2 ** 64 }}": "integers beyond 64 bits",
    "{{ words | select }}": "printing a generator",
    "{{ '{:,}'.format(1000) }}": "the format '{:,}'",
    "{{ strftime_now('%z') }}": "the date format '%z'",
    "{{ joiner()() }}": "joiner()",
    "{{ '\\ud800' }}": "U+D800",
}


@pytest.mark.filterwarnings("ignore:invalid escape")
@pytest.mark.parametrize("template", ["{{ " + line + " }}" for line in EXPRESSIONS] + STATEMENTS)
def test_case(sluice, template):
    expected = reference(template, VARIABLES)
    assert expected.text is not None, expected.error
    actual = sluice.run(template, variables=VARIABLES)
    assert actual.text == expected.text, actual.error


@pytest.mark.parametrize(("template", "message"), MISTAKES.items())
def test_mistake(sluice, template, message):
    assert reference(template, VARIABLES).text is None
    assert message in sluice.run(template, variables=VARIABLES).error


@pytest.mark.parametrize(("template", "name"), UNSUPPORTED.items())
def test_unsupported(sluice, template, name):
    assert reference(template, VARIABLES).text is not None
    error = sluice.run("\n" + template, variables=VARIABLES).error
    assert error.startswith("line 2: ") and name in error and "not supported" in error


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_sample_template(sluice, path, tmp_path):
    counts = compare(sluice, path)
    assert counts["differ"] == 0 and counts["equal"] > 3 * counts["both fail"]
    from_windows = tmp_path / path.name
    from_windows.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert compare(sluice, from_windows) == counts


def test_comparison_notices_a_difference(sluice, tmp_path):
    (tmp_path / "a.jinja").write_text("{{ 'a' | wordwrap }}")
    assert set(compare(sluice, tmp_path / "a.jinja")) == {"differ"}


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize("scale", [1, pytest.param(10, marks=pytest.mark.full)])
@pytest.mark.parametrize(
    ("kind", "count"),
    [("expression", 2000), ("program", 300), ("precedence", 300), ("layout", 600)],
)
def test_random_templates(sluice, kind, count, scale):
    generate = getattr(Generator(seed=scale), kind)
    n_equal = n_refused = 0
    for _ in range(count * scale):
        template = generate()
        actual, expected = sluice.run(template, variables=VARIABLES), reference(template, VARIABLES)
        if actual.text is None:
            n_refused += expected.text is not None
            continue
        assert actual.text == expected.text, template
        n_equal += 1
        literal = "".join(actual.text.encode()[a:b].decode() for a, b in actual.literal)
        assert all(literal.count(c) == actual.text.count(c) for c in REQUEST_LETTERS), template
        assert not set(literal) & set(TEMPLATE_LETTERS), template
    assert n_equal > count * scale / 2
    # Only expressions stray into what is not supported, such as formats made of markup.
    assert n_refused <= (count * scale * 0.005 if kind in ("expression", "program") else 0)


@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")
def test_damaged_templates(sluice):
    generator = Generator(seed=1)
    outcomes = [
        (template, sluice.run(template, variables=VARIABLES), reference(template, VARIABLES))
        for template in (generator.damaged() for _ in range(600))
    ]
    assert [template for template, ours, theirs in outcomes if ours.text != theirs.text] == []
    assert all(ours.error.startswith("line ") for _, ours, _ in outcomes if ours.text is None)


def test_floats(sluice):
    bits = random.Random(1)
    reals = [struct.unpack("d", bits.randbytes(8))[0] for _ in range(3000)]
    reals = [real for real in reals if real - real == 0] + [2.0**k for k in range(-1074, 1024)]
    assert sluice.run("{{ reals }}", variables={"reals": reals}).text == repr(reals)


@pytest.mark.parametrize("last", [0x2FFF, pytest.param(sys.maxunicode, marks=pytest.mark.full)])
def test_every_character(sluice, last):
    # Whether these are lower case changed in Unicode 15, and Python may follow either version.
    changed = "\u10fc\ua7f2\ua7f3\ua7f4\uab69"
    characters = [
        c
        for c in map(chr, range(last + 1))
        if unicodedata.category(c) not in ("Cs", "Co", "Cn") and c not in changed
    ]
    template = (
        "{% for c in characters %}{{ [c, c.upper(), c.lower(), (c + 'a').title(),"
        "('AΣ' + c + 'a').lower(), ('AΣ' + c).lower(), c.islower(), c.isupper(), c.isalpha(),"
        "c.isalnum(), c.isspace(), c.splitlines(), c | tojson(true)] }}\n{% endfor %}"
    )
    variables = {"characters": characters}
    actual, expected = sluice.run(template, variables=variables), reference(template, variables)
    pairs = zip(actual.text.split("\n"), expected.text.split("\n"), strict=True)
    assert [pair for pair in pairs if pair[0] != pair[1]] == []


@pytest.mark.full
@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_reference_is_set_up_as_in_transformers(path):
    from transformers.utils.chat_template_utils import _compile_jinja_template

    theirs = _compile_jinja_template(path.read_text())
    for name, variables in conversations():
        expected = reference(path.read_text(), variables).text
        assert expected is None or theirs.render(variables) == expected, name
