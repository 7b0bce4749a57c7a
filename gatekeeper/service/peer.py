"""Whether a caller would gain anything by having the service act for it."""

import os
import resource
import socket
import struct

from gatekeeper.sandbox import kernel

_NAMESPACES = ("mnt", "net", "pid", "user", "ipc", "uts")
_STATUS = ("Uid", "Gid", "Groups", "CapEff", "CapBnd", "NoNewPrivs", "Seccomp", "Seccomp_filters")
_LIMITS = [
    getattr(resource, f"RLIMIT_{name}")
    for name in ("AS", "CORE", "CPU", "DATA", "FSIZE", "NOFILE", "NPROC", "STACK")
]


def standing(pid: int) -> tuple[object, ...]:
    """All that /proc tells of how a process is confined."""
    status = kernel.status_of(pid)
    root = os.stat(f"/proc/{pid}/root")
    try:
        with open(f"/proc/{pid}/attr/current", "rb") as file:
            label = file.read()
    except OSError:  # no security module
        label = b""
    spaces = [os.readlink(f"/proc/{pid}/ns/{kind}") for kind in _NAMESPACES]
    return *spaces, *map(status.get, _STATUS), root.st_dev, root.st_ino, label


def equal_peer(link: socket.socket, proof: int, own: tuple[object, ...]) -> int | None:
    """The caller's process id, if it stands exactly as we do and could trace us anyway."""
    pid, uid, _ = struct.unpack("iII", link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    if (
        uid != os.geteuid()
        or pid <= 0
        or os.readlink(f"/proc/self/fd/{proof}") != f"/proc/{os.getpid()}/maps"
    ):
        return None
    with open(f"/proc/self/fdinfo/{proof}") as file:
        flags = next(int(row.split()[1], 8) for row in file if row.startswith("flags:"))
    if flags & os.O_PATH:  # anyone can have that
        return None
    return int(pid) if standing(pid) == own else None


def limits_of(pid: int) -> dict[int, tuple[int, int]]:
    return {which: resource.prlimit(pid, which) for which in _LIMITS}
