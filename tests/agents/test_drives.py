"""File tools, with the workspace on a stand-in for a Windows drive."""

import json

import pytest

from tests.agents.hooks import payload_of, reply_of
from tests.sandbox.namespaces import COMMAND, with_mounts
from tests.sandbox.test_windows import DRIVE


@pytest.mark.parametrize(
    ("path", "verdict"), [("../APPDAT~1/Roaming/token", "deny"), (".ENV", "deny"), (".gitignore", None)]
)
def test_no_other_spelling_reads_what_is_hidden(make_project, path, verdict):
    project = make_project(service=False)
    folder = project.outside / "Users/me/project"
    payload = project.write(
        "~/call", json.dumps(payload_of("claude", "Read", {"file_path": path}, str(folder)))
    )
    setup = (
        f"cd {folder}; git init -q; echo .env > .gitignore; echo secret > .env; ln .env .ENV; test -s {path}"
    )
    done = with_mounts(project, DRIVE + setup, f"{COMMAND} hook claude < {payload}")
    assert reply_of("claude", done).verdict == verdict
