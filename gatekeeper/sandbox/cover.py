"""Cover a hidden or protected path again after the host has replaced or created it.

A mount hangs on an inode. When git or an editor renames a new file over the old, the mount is gone.
"""

import os
import socket
from collections.abc import Iterable

from gatekeeper.sandbox import kernel, spawn
from gatekeeper.sandbox.layout import OURS

EMPTY = f"{OURS}/empty"
# A remount must repeat the flags that the mount came with. statvfs and mount number these alike.
_LOCKED = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC


def uncovered(init: int, paths: Iterable[str], hidden: bool) -> list[str]:
    """Those of `paths` that exist on the host, and that the sandbox can now see, or write."""
    found = []
    for path in paths:
        if not os.access(path, os.F_OK):
            continue
        try:
            inside = f"/proc/{init}/root{path}"
            if os.path.samefile(path, inside) if hidden else not os.statvfs(inside).f_flag & os.ST_RDONLY:
                found.append(path)
        except OSError:  # under another mask, or the sandbox has just ended
            continue
    return found


def cover(init: int, path: str, hidden: bool) -> None:
    """Raises OSError where it cannot be done; the sandbox must then be stopped."""

    def mount(_: socket.socket) -> None:
        mounts = os.open(f"/proc/{init}/ns/mnt", os.O_RDONLY)
        kernel.setns(kernel.owning_user_namespace(mounts), kernel.CLONE_NEWUSER)
        kernel.setns(mounts, kernel.CLONE_NEWNS)
        if hidden and os.path.isdir(path):
            kernel.mount("tmpfs", path, "tmpfs", kernel.MS_RDONLY)
            return
        kernel.mount(EMPTY if hidden else path, path, "", kernel.MS_BIND | kernel.MS_REC)
        flags = os.statvfs(path).f_flag & _LOCKED
        kernel.mount("", path, "", kernel.MS_REMOUNT | kernel.MS_BIND | kernel.MS_RDONLY | flags)

    spawn.run_forked(mount)
    if uncovered(init, [path], hidden):
        raise OSError(0, "the new mount does not cover it")
