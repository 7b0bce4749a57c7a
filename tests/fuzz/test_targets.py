"""The fuzzers' targets, on their seeds and on every input that they have found. This needs no atheris."""

import pytest

from gatekeeper.network import messages
from tests.fuzz import seeds, targets


@pytest.mark.parametrize("name", targets.TARGETS)
def test_the_seeds_and_their_halves_hold(name):
    inputs = seeds.seeds(name)
    assert inputs and seeds.words(name)
    for seed in inputs:
        for data in (seed, seed[: len(seed) // 2], seed[len(seed) // 2 :]):
            targets.TARGETS[name](data)  # it asserts


def test_a_target_notices_a_smuggled_request(monkeypatch):
    honest = messages.request_head
    monkeypatch.setattr(messages, "request_head", lambda *args, **keys: honest(*args, **keys) * 2)
    with pytest.raises(AssertionError):
        targets.proxy(b"GET http://example.com/ HTTP/1.0\r\n\r\n")
