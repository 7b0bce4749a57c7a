"""A missing layer is a refusal with a cause, never a run with less."""

import shlex
import sys

import pytest

from tests.project import CHECKOUT, GATEKEEPER, python

COMMAND = shlex.join(GATEKEEPER)
SUPERVISED = """
import os, pyseccomp, subprocess, sys
supervisor = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
supervisor.add_rule(pyseccomp.NOTIFY, "acct")
supervisor.load()
sys.exit(subprocess.call(sys.argv[1:]))"""
WITHOUT = {
    "apt install bubblewrap": "PATH=/nonexistent",
    "another seccomp supervisor": f"{sys.executable} -c {shlex.quote(SUPERVISED)}",
    "user.max_user_namespaces": "unshare -r sh -c "
    """'echo 0 > /proc/sys/user/max_user_namespaces; exec "$@"' sh""",
}


@pytest.mark.parametrize("advice", WITHOUT)
def test_run_refuses_and_doctor_names_the_fix(make_project, advice):
    project = make_project(service=False)
    done = project.host(f"{WITHOUT[advice]} {COMMAND} run ': > ran'", check=False)
    assert (done.returncode, project.path("ran").exists()) == (125, False)
    assert done.stderr.startswith("gatekeeper: command not run")
    doctor = project.host(f"{WITHOUT[advice]} {COMMAND} doctor", check=False)
    assert doctor.returncode == 1
    assert advice in done.stderr
    assert advice in doctor.stdout


def test_doctor_passes_here(project):
    done = project.cli("doctor")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "ok    sandbox: the watcher names a blocked write" in done.stdout


def test_with_no_listener_unix_sockets_are_off_and_the_rest_holds(make_project):
    project = make_project(service=False)
    project.policy("[sandbox]\nwatch = false")
    line = f"echo hi; touch {project.outside}/x; {python('import socket; socket.socket(1)')}"
    done = project.host(
        f"{WITHOUT['another seccomp supervisor']} {COMMAND} run {shlex.quote(line)}", check=False
    )
    assert done.stdout == "hi\n"
    assert "Read-only file system" in done.stderr
    assert "PermissionError" in done.stderr


def test_off_linux_check_works_and_run_refuses(project):
    code = """
import os, posix, select, signal, socket, sys, subprocess
sys.platform = "darwin"
sys.modules["gatekeeper.sandbox.kernel"] = None  # its symbols are Linux's
for name in "O_PATH O_TMPFILE memfd_create eventfd pidfd_open splice sched_getaffinity ST_NODEV".split():
    for module in (os, posix, socket):
        vars(module).pop(name, None)
from gatekeeper.service.client import main
main()"""
    start = f"PYTHONPATH={CHECKOUT} {sys.executable} -c {shlex.quote(code)}"
    assert "decision: allow" in project.host(f"{start} check ls").stdout
    assert "doctor" in project.host(f"{start} --help").stdout
    assert "needs Linux" in project.host(f"{start} doctor", check=False).stdout
    done = project.host(f"{start} run ': > ran'", check=False)
    assert (done.returncode, project.path("ran").exists()) == (125, False)
    assert "needs Linux" in done.stderr
