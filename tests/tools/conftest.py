import pytest


@pytest.fixture
def project(make_project):
    """The policy tools never use the service, and starting one for a `check` would only slow these down."""
    return make_project(service=False)
