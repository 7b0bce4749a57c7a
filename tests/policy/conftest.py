import pytest

from tests.policy.helper import World


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)
