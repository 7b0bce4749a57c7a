"""Run a command where it meets nothing of the host's services: `python -m tests.apart COMMAND...`

It gets its own processes, network and gatekeeper runtime folder. Whatever it leaves running ends with it.
"""

import ctypes
import fcntl
import os
import socket
import struct
import subprocess
import sys

SIOCSIFFLAGS, IFF_UP, PR_CAP_AMBIENT, PR_CAP_AMBIENT_CLEAR_ALL = 0x8914, 1, 47, 4


def enter_namespaces(command):
    own_user = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
    unshare = ["unshare", *own_user, "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    os.execvp("unshare", [*unshare, sys.executable, __file__, *command])


def run_as_first_process(command):
    libc = ctypes.CDLL(None, use_errno=True)
    runtime = f"/tmp/gatekeeper-{os.geteuid()}"
    os.makedirs(runtime, mode=0o700, exist_ok=True)
    if libc.mount(b"tmpfs", runtime.encode(), b"tmpfs", ctypes.c_ulong(0), b"mode=700"):
        sys.exit(f"cannot mount over {runtime}: {os.strerror(ctypes.get_errno())}")
    with socket.socket() as link:
        fcntl.ioctl(link, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    # An ordinary user kept capabilities for those two steps alone.
    libc.prctl(PR_CAP_AMBIENT, *map(ctypes.c_ulong, (PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0)))
    child = subprocess.Popen(command)
    while True:
        pid, status = os.wait()  # orphans come to us too
        if pid == child.pid:
            os._exit(os.waitstatus_to_exitcode(status) & 0xFF)


if __name__ == "__main__":
    (run_as_first_process if os.getpid() == 1 else enter_namespaces)(sys.argv[1:])
