"""Run gatekeeper among mounts that a test has made, which nothing else on the machine sees."""

import shlex

from tests.project import GATEKEEPER

COMMAND = shlex.join(GATEKEEPER)


def with_mounts(project, setup, line):
    """Run `line` in bash after `setup`, in a private mount namespace. The project must have no service."""
    script = f"set -e\n{setup}\nset +e\n{line}"
    return project.host(f"unshare -rm bash -c {shlex.quote(script)}", check=False)
