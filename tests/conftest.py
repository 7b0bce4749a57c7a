"""A scratch user and project for driving the real command."""

import os
import shutil
import tempfile

import pytest

from tests.project import Project


@pytest.fixture
def make_project():
    """Makes projects under `parent`. /var/tmp, unlike /tmp, is read-only in a sandbox."""
    made = []

    def make(parent="/var/tmp", **settings):
        made.append(Project(os.path.realpath(tempfile.mkdtemp(prefix="gk-", dir=parent)), **settings))
        return made[-1]

    yield make
    for project in made:
        project.close()
        shutil.rmtree(project.root, ignore_errors=True)


@pytest.fixture
def project(make_project):
    return make_project()
