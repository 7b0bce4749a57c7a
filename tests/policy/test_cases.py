"""Model-written, model-labelled cases, of kinds that users of other command gates have reported."""

import json
from pathlib import Path

import pytest

CASES = [json.loads(line) for line in Path(__file__).with_name("decisions.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case(world, case):
    verdict = world.bare(case["command"], unmatched=case.get("unmatched", "ask"), **case["rules"])
    assert verdict in (("ask", "deny") if case["expect"] == "not-allow" else (case["expect"],))
