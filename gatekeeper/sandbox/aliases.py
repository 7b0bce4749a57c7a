"""Other paths to the same files: a second mount of a disk would show all that the first one hides."""

import os
import re
from collections.abc import Iterable
from functools import lru_cache

from gatekeeper.files import within

Mount = tuple[str, str, str]  # where it is mounted, its device, and the folder of the device that it shows


def with_aliases(paths: Iterable[str]) -> list[str]:
    """The real `paths`, and each other place where one of them, or a part of one, can be seen."""
    try:
        with open("/proc/self/mountinfo", "rb") as file:
            mounts = _twice_mounted(file.read())
    except OSError:  # not Linux
        mounts = ()
    found = list(paths)
    for path in list(found) if mounts else ():
        found += (alias for alias, original in candidates(path, mounts) if _same(alias, original))
    return list(dict.fromkeys(found))


@lru_cache(maxsize=2)
def _twice_mounted(table: bytes) -> tuple[Mount, ...]:
    def path(field: bytes) -> str:
        return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), field))

    mounts = [(path(row[4]), row[2].decode(), path(row[3])) for row in map(bytes.split, table.splitlines())]
    devices = [device for _, device, _ in mounts]
    return tuple(mount for mount in mounts if devices.count(mount[1]) > 1)


def candidates(path: str, mounts: tuple[Mount, ...]) -> Iterable[tuple[str, str]]:
    """Pairs of a possible alias and what it would be an alias of. Pure."""
    for place, device, root in mounts:
        if within(path, place):
            on_device = _moved(path, place, root)
            for other, other_device, other_root in mounts:
                if other_device != device or other == place:
                    continue
                if within(on_device, other_root):
                    yield _moved(on_device, other_root, other), path
                elif within(other_root, on_device):
                    yield other, _moved(other_root, on_device, path)


def _moved(path: str, old: str, new: str) -> str:
    return (new.rstrip("/") + "/" + path[len(old) :].lstrip("/")).rstrip("/") or "/"


def _same(one: str, other: str) -> bool:
    try:
        return os.path.samefile(one, other)
    except OSError:
        return False
