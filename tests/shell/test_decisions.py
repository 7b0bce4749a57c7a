"""Decisions against real bash: each marker that ran was a listed segment, or the line was refused."""

import re

import pytest
from hypothesis import given

from gatekeeper.policy import decide
from tests.policy.helper import World
from tests.shell.grammar import FUZZ, LATE, RULES, generate, lines

WITH_LATE_TEXT = {**RULES, "cmd": RULES["cmd"] + LATE}


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    world = World(tmp_path_factory.mktemp("world"))
    # The most permissive policy, so that only doubt about what runs can refuse a line.
    policy = world.load(defaults=False, unmatched="allow")
    return lambda line: decide(line, policy, world.context)


def hidden(decision, ran):
    if decision.decision != "allow":
        return set()
    return ran - {segment.argv[0] for segment in decision.segments if segment.argv}


@pytest.mark.parametrize("template", LATE)
def test_text_evaluated_late(bench, judge, template):
    line = generate(lambda choices: 0, start=template)
    ran = bench.run(line)
    if not ran:
        pytest.skip("this version of bash does not evaluate it")
    assert hidden(judge(line), ran) == set()


def disguises(line):
    """The line with an option or the start of a substitution broken up by what bash removes."""
    for found in re.finditer(r"(?<=[-$\\])|(?=[-\[])", line):
        before, after = line[: found.start()], line[found.start() :]
        yield from (before + gap + after for gap in ("'$()'", '"$u"', "\\\n"))
        if after[:1].isalpha():
            yield f"{before}${{u:-{after[0]}}}{after[1:]}"


@pytest.mark.parametrize("template", LATE)
def test_an_empty_expansion_disguises_nothing(bench, judge, template):
    plain = generate(lambda choices: 0, start=template)
    allowed = ((line, each) for line in disguises(plain) if (each := judge(line)).decision == "allow")
    assert [line for line, decision in allowed if hidden(decision, bench.run(line))] == []


@pytest.mark.parametrize(
    "line",
    [
        "m0 $(m1) | m2; sh -c m3",
        'hash "$1" || for tool in m0 m1; do hash $tool; done',
        'compgen -G "$dir/*.txt"; compgen -c -- "$start"; mapfile -t -n "$most" rows <f',
        'x=\'`\'; [ "$a" = "$x" ]; f() { local y=$1; }; f "$x"',
        'set -e -- "$@"; [[ -n $1 ]]',
    ],
)
def test_ordinary_lines_are_allowed(judge, line):
    assert judge(line).decision == "allow"


@FUZZ
@given(lines(rules=WITH_LATE_TEXT, size=8))
def test_generated_lines(bench, judge, line):
    assert hidden(judge(line), bench.run(line)) == set()


@FUZZ
@given(lines(rules=WITH_LATE_TEXT, size=4, noisy=True))
def test_generated_lines_with_noise(bench, judge, line):
    assert hidden(judge(line), bench.run(line)) == set()
