"""Times a template on small and large chats: python -m tests.templates.benchmark [FILE]

Sluice's time is all of chat_template_render(); jinja2's is render() alone.
"""

import sys
import time
from pathlib import Path

from scripts.compare_templates import SEARCH, Sluice, reference, say


def turns(count):
    roles = ["system", *["user", "assistant"] * count][:count]
    return [say(role, "twenty words " * 10) for role in roles]


REQUESTS = {
    "2 messages": {"messages": turns(2)},
    "2 messages, 30 tools": {"messages": turns(2), "tools": [SEARCH] * 30},
    "1,000 messages": {"messages": turns(1000)},
    "10,000 messages": {"messages": turns(10000)},
    "a message of 30 MB": {"messages": [say("user", "ten bytes " * 3_000_000)]},
}


def reference_ms(template, request):
    start = time.process_time()
    outcome = reference(template, {"bos_token": "<s>", "eos_token": "</s>"} | request)
    assert outcome.text is not None, outcome.error
    return (time.process_time() - start) * 1000


def main():
    default = Path(__file__).parent / "samples/strict.jinja"
    template = Path(sys.argv[1] if len(sys.argv) > 1 else default).read_text()
    sluice = Sluice()
    print("Least processor time of 5 runs, in ms")
    for name, request in REQUESTS.items():
        outcomes = [sluice.run(template, **request) for _ in range(5)]
        assert outcomes[0].text is not None, outcomes[0].error
        ours = min(outcome.cpu_ms for outcome in outcomes)
        theirs = min(reference_ms(template, request) for _ in range(5))
        print(f"{name:22} sluice {ours:8.3f}   jinja2 {theirs:8.3f}")
    sluice.close()


if __name__ == "__main__":
    main()
