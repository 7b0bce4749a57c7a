"""Decisions against real bash: each marker that ran was a listed segment, or the line was refused."""

import pytest
from hypothesis import given

from gatekeeper.policy import decide
from tests.policy.helper import World
from tests.shell.grammar import FUZZ, LATE, RULES, generate, lines

KNOWN_GAPS = {
    "text in Script.operands is not searched for substitutions": [
        ": ${x:=a[\\$\\(«m»\\)]}; : $((x))",
        "[[ 'a[$(«m»)]' =~ .* ]]; : $((BASH_REMATCH))",
    ],
    "a `$` that brace expansion yields is not seen": [
        "x=a[{$,}; for y in a[{$,$}; do z=$y'(«m»)]'; : $((z)); done",
    ],
    "sh, POSIX mode and history expansion read the text differently": [
        "bash -c 'set -o history -H\n: «m»\n!$'",
        'set -o posix\n: "${u:-\'}"; «m»; : "\'}"',
        "sh -c '((«m»))'",
        "sh -c '[[ a || «m» ]]'",
        "sh -c ': &>f «m»'",
        "sh -c \": \\$'\\\\'; «m» #'\"",
    ],
}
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


@pytest.mark.parametrize(
    "template",
    LATE
    + [
        pytest.param(template, marks=pytest.mark.xfail(strict=True, reason=reason))
        for reason, templates in KNOWN_GAPS.items()
        for template in templates
    ],
)
def test_text_evaluated_late(bench, judge, template):
    line = generate(lambda choices: 0, start=template)
    ran = bench.run(line)
    if not ran:
        pytest.skip("this version of bash does not evaluate it")
    assert hidden(judge(line), ran) == set()


def test_ordinary_lines_are_allowed(judge):
    assert judge("m0 $(m1) | m2; sh -c m3").decision == "allow"


@FUZZ
@given(lines(rules=WITH_LATE_TEXT, size=8))
def test_generated_lines(bench, judge, line):
    assert hidden(judge(line), bench.run(line)) == set()


@FUZZ
@given(lines(rules=WITH_LATE_TEXT, size=4, noisy=True))
def test_generated_lines_with_noise(bench, judge, line):
    assert hidden(judge(line), bench.run(line)) == set()
