#!/usr/bin/env python3
"""Compares Sluice's Jinja interpreter with jinja2 on every *.jinja file in a folder.

Build the interpreter's driver first, with `make test-tools`. The exit status is 1 if any
conversation renders differently, or fails on one side only.
"""

import argparse
import difflib
import json
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.parser
import jinja2.sandbox
from jinja2 import nodes

Json = dict[str, Any]

ROOT = Path(__file__).resolve().parent.parent
DRIVER = ROOT / os.environ.get("BUILD", "build") / "tests/tools/render_template"


@dataclass
class Outcome:
    """`text` is None after a failure. Only Sluice fills `literal` and `cpu_ms`."""

    text: str | None = None
    error: str = ""
    literal: list[list[int]] = field(default_factory=list)
    cpu_ms: float = 0


class Sluice:
    """A running tests/tools/render_template."""

    def __init__(self) -> None:
        self.process = subprocess.Popen([DRIVER], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def run(self, template: str, **job: Any) -> Outcome:
        return self.send(json.dumps({"template": template, **job}))

    def send(self, job: str) -> Outcome:
        assert self.process.stdin and self.process.stdout
        self.process.stdin.write(job.encode() + b"\n")
        self.process.stdin.flush()
        answer = self.process.stdout.readline()
        if not answer:
            raise RuntimeError(f"{DRIVER.name} crashed on {job[:300]}")
        return Outcome(**json.loads(answer))

    def close(self) -> None:
        self.process.communicate()
        if self.process.returncode:
            raise RuntimeError(f"{DRIVER.name} exited with {self.process.returncode}")


class GenerationTag(jinja2.ext.Extension):
    """{% generation %} is a call block that prints its body."""

    tags = {"generation"}  # noqa: RUF012 - the base class declares it so

    def parse(self, parser: jinja2.parser.Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("body"), [], [], body).set_lineno(line)

    def body(self, caller: Any) -> Any:
        return caller()


def tojson(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def make_environment() -> jinja2.Environment:
    """The settings of `transformers`, against which tests/templates checks them."""
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[GenerationTag, jinja2.ext.loopcontrols]
    )
    environment.filters["tojson"] = tojson
    environment.globals["raise_exception"] = raise_exception
    environment.globals["strftime_now"] = lambda format: datetime.now().strftime(format)
    return environment


compile_template = lru_cache(make_environment().from_string)


def reference(template: str, variables: Json) -> Outcome:
    try:
        return Outcome(compile_template(template).render(variables))
    except Exception as error:  # a template can raise whatever Python's operators do
        return Outcome(error=f"{type(error).__name__}: {error}")


def tool(name: str, description: str, required: list[str], **properties: Json) -> Json:
    parameters = {"type": "object", "properties": properties, "required": required}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


WEATHER = tool(
    "get_weather",
    "Tells the weather in a city.",
    ["city"],
    city={"type": "string", "description": "Where, as in Zürich"},
    unit={"type": "string", "enum": ["celsius", "kelvin"], "description": "Of temperature"},
)
CLOCK = tool("get_time", "Tells the time.", [])
SEARCH = tool(
    "search",
    'Finds "things" <fast> & well.\nIt\'s thorough.',
    ["terms", "filter"],
    terms={"type": "array", "items": {"type": "string"}, "description": "Words"},
    limit={"type": "integer", "default": 10, "minimum": 1, "description": "How many"},
    cutoff={"type": "number", "default": 1e-05, "nullable": True, "description": "Least score"},
    exact={"type": "boolean", "default": False, "description": "No stemming"},
    filter={
        "type": "object",
        "description": "Narrows it",
        "properties": {"Year": {"type": "integer"}, "author": {"type": "string"}},
        "required": ["Year"],
        "additionalProperties": False,
    },
)
UNIONS = tool(
    "store",
    "Keeps a value.",
    ["value"],
    value={"oneOf": [{"type": "string"}, {"type": "number"}], "description": "What to keep"},
    note={"type": ["string", "null"], "default": None, "description": "Why"},
    rows={"type": "array", "items": {"type": "object", "properties": {"id": {"type": "string"}}}},
)
ODD_TEXT = "\u2003 İß ǆ ΟΔΟΣ 日本語 🦉\u200d\x00 'a' \"b\" \\ <&>\r\n\t{{ x }} %s\u00a0\n"


def say(role: str, content: Any, **more: Any) -> Json:
    return {"role": role, "content": content, **more}


def call(number: int, name: str, arguments: Any) -> Json:
    function = {"name": name, "arguments": arguments}
    return {"id": f"call0000{number}", "type": "function", "function": function}


def result(number: int, name: str, content: str) -> Json:
    return say("tool", content, tool_call_id=f"call0000{number}", name=name)


def histories() -> dict[str, Json]:
    system, user = say("system", "Be brief."), say("user", "Is it warm in Zürich?")
    turns = [user, say("assistant", "Which day?"), say("user", "Today.")]
    thought = {"reasoning_content": "\nThey want the weather.\n", "thinking": "They want it."}
    asking = say("assistant", "", tool_calls=[call(1, "get_weather", {"city": "Zürich"})])
    answered = [user, asking, result(1, "get_weather", '{"degrees": 21.5}')]
    query = {"terms": ["a", ODD_TEXT], "cutoff": 1e16, "exact": True, "filter": {"Year": None}}
    two_calls = [call(1, "get_time", {}), call(2, "search", query)]
    as_string = [call(1, "get_weather", '{"city": "Bern"}')]
    parts = [{"type": "text", "text": "One. "}, {"type": "text", "text": "Two."}]
    return {
        "user only": {"messages": [user]},
        "system": {"messages": [system, user]},
        "developer": {"messages": [say("developer", "Be exact."), user]},
        "later system": {"messages": [system, *turns[:2], system, turns[2]]},
        "multi-turn": {"messages": turns},
        "multi-turn, system": {"messages": [system, *turns, say("assistant", "It is.")]},
        "two user turns": {"messages": [user, user]},
        "empty contents": {"messages": [say(role, "") for role in ("system", "user", "assistant")]},
        "Unicode": {"messages": [say(m["role"], ODD_TEXT) for m in [system, *turns]]},
        "parts": {"messages": [say("system", parts), say("user", parts)]},
        "reasoning field": {"messages": [user, say("assistant", "Yes.", **thought)] * 2},
        "reasoning inline": {
            "messages": [user, say("assistant", "<think>\nHm.\n</think>\n\nYes.")] * 2
        },
        "tools": {"messages": [user], "tools": [WEATHER]},
        "tools, system": {"messages": [system, *turns], "tools": [WEATHER, CLOCK, SEARCH]},
        "tools with unions": {"messages": [user], "tools": [UNIONS]},
        "call": {"messages": [user, asking], "tools": [WEATHER]},
        "call and result": {"messages": [system, *answered], "tools": [WEATHER]},
        "call, then more": {"messages": answered + turns[1:], "tools": [WEATHER]},
        "call with reasoning": {
            "messages": [user, asking | thought, answered[2]],
            "tools": [WEATHER],
        },
        "two calls": {
            "messages": [
                user,
                say("assistant", "Looking.", tool_calls=two_calls),
                result(1, "get_time", "noon"),
                result(2, "search", ODD_TEXT),
            ],
            "tools": [CLOCK, SEARCH],
        },
        "arguments as a string": {
            "messages": [user, say("assistant", "", tool_calls=as_string), answered[2]],
            "tools": [WEATHER],
        },
        "call without content": {
            "messages": [user, {"role": "assistant", "tool_calls": asking["tool_calls"]}],
            "tools": [WEATHER],
        },
        "functions as text": {
            "messages": [system, *answered],
            "functions": json.dumps([WEATHER]),
            "datetime": "Jul 4 2026",
        },
        "documents": {
            "messages": [user],
            "documents": [{"doc_id": 1, "title": "Almanac", "text": "It is warm."}],
        },
    }


SWITCHES: dict[str, Json] = {
    "defaults": {},
    "thinking on": {
        "enable_thinking": True,
        "thinking": True,
        "reasoning_effort": "high",
        "thinking_budget": 1024,
    },
    "thinking off": {"enable_thinking": False, "thinking": False, "thinking_budget": 0},
}


def conversations() -> Iterator[tuple[str, Json]]:
    """Named sets of variables, as `transformers` would pass them to a template."""
    fixed = {"bos_token": "<s>", "eos_token": "</s>", "tools": None, "documents": None}
    for name, history in histories().items():
        for setting, switches in SWITCHES.items():
            for prompts in (True, False):
                variables = fixed | history | switches | {"add_generation_prompt": prompts}
                yield f"{name}; {setting}; generation prompt {prompts}", variables


def describe(ours: Outcome, theirs: Outcome) -> str:
    def lines(outcome: Outcome) -> list[str]:
        if outcome.text is None:
            return [f"failed: {outcome.error}"]
        return [repr(line) for line in outcome.text.splitlines(keepends=True)]

    return "\n".join(difflib.unified_diff(lines(theirs), lines(ours), "jinja2", "sluice", n=1))


def compare(sluice: Sluice, path: Path, is_verbose: bool = False) -> Counter[str]:
    """Counts the conversations that are "equal", "both fail" and "differ"."""
    template = path.read_bytes().decode("utf-8-sig")
    counts: Counter[str] = Counter()
    for name, variables in conversations():
        ours, theirs = sluice.run(template, variables=variables), reference(template, variables)
        if ours.text != theirs.text:  # a template may print the time, which may just have moved on
            ours = sluice.run(template, variables=variables)
        if ours.text != theirs.text:
            counts["differ"] += 1
            if is_verbose or counts["differ"] == 1:
                print(f"{path.name}: {name}\n{describe(ours, theirs)}")
        elif ours.text is None:
            counts["both fail"] += 1
            if is_verbose:
                print(f"{path.name}: {name}\n  jinja2: {theirs.error}\n  sluice: {ours.error}")
        else:
            counts["equal"] += 1
    return counts


def summarize(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[key]} {key}" for key in ("equal", "both fail", "differ"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("-v", "--verbose", action="store_true", help="show every failure")
    arguments = parser.parse_args()
    paths = sorted(p for p in arguments.folder.rglob("*") if p.suffix.lower() == ".jinja")
    if not paths:
        parser.error(f"{arguments.folder} has no *.jinja files")
    if not DRIVER.exists():
        parser.error(f"{DRIVER} is missing: run `make test-tools`")
    sluice = Sluice()
    total: Counter[str] = Counter()
    for path in paths:
        counts = compare(sluice, path, arguments.verbose)
        print(f"{path.relative_to(arguments.folder)}: {summarize(counts)}")
        total += counts
    sluice.close()
    print(f"{len(paths)} templates: {summarize(total)}")
    return 1 if total["differ"] else 0


if __name__ == "__main__":
    sys.exit(main())
