"""The docs and the list of guards point at things that exist."""

import re

import pytest

from tests.guards import GUARDS
from tests.project import CHECKOUT

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
TESTS = {
    name
    for path in CHECKOUT.glob("tests/**/*.py")
    for name in re.findall(r"^def (test_\w+)", path.read_text(), re.M)
}


def test_each_promise_names_a_test():
    named = set(re.findall(r"`(test_\w+)`", (CHECKOUT / "docs/threat-model.md").read_text()))
    assert named
    assert named - TESTS == set()


def test_each_guard_can_still_be_switched_off():
    for name, file, text, _, test in GUARDS:
        assert text in (CHECKOUT / "gatekeeper" / file).read_text(), name
        assert test in TESTS, name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], (
                anchor
            )
