"""Real commands, parsed and never run."""

import json
import re
import shutil
from pathlib import Path

import pytest

from gatekeeper.shell import ParseError, parse
from tests.shell.referee import our_starts, shfmt_starts

CORPUS = Path(__file__).parents[3] / "shared" / "corpus"


def commands(name):
    path = CORPUS / f"{name}.jsonl"
    if not path.exists():
        pytest.skip(f"the corpus is not at {CORPUS}")
    with path.open(encoding="utf-8") as file:
        return [json.loads(row)["command"] for row in file]


def parses(line):
    try:
        parse(line)
    except ParseError:
        return False
    return True


@pytest.mark.parametrize(("name", "share"), [("agent", 1), ("nl2bash", 0.999)])
def test_the_corpus_parses(name, share):
    lines = commands(name)
    assert sum(map(parses, lines)) >= share * len(lines)


@pytest.mark.skipif(not shutil.which("shfmt"), reason="shfmt is not installed")
@pytest.mark.parametrize("name", ["agent", "nl2bash"])
def test_the_commands_are_those_that_shfmt_sees(name):
    # Each line costs a process, so of nl2bash take those with more to them than words and pipes.
    lines = [line for line in commands(name) if name == "agent" or re.search(r"[`(&<\n]|[^\\];", line)]
    seen = {line: starts for line in lines if (starts := shfmt_starts(line)) is not None}
    assert len(seen) > 0.98 * len(lines)
    assert [line for line, starts in seen.items() if our_starts(line) != starts] == []
