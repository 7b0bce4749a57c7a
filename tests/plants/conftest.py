import pytest

from tests.plants.scene import Scene


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path)
