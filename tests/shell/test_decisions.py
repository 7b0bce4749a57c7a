"""Decisions against real bash: each marker that ran was a listed segment, or the line was refused."""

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
