"""The paths in git's index, as gitformat-index(5) lays it out. Pure, but for a cache.

Git checks a path when it adds an entry, and never again. So `git checkout .` writes an entry named
`.git/hooks/post-checkout` or `../.bashrc` just there.
"""

import itertools
import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

_HEADER = 12
_STAT = 40  # bytes of an entry before its object id
_EXTENDED, _LONG = 0x4000, 0xFFF
_LONGEST_PATH = 8192  # of version 4, in which a few bytes can repeat a path
_MOST_PARTS = 4096  # extensions, or blocks of entries, of which git makes one for each thread
_STRAY = (b"/../", b"/.git/", b"/git~1/")  # the last is `.git` on a Windows drive
_USUAL_RUN, _LONGEST_RUN = 512, 4096  # entries
_MOST_REMEMBERED = 64 << 20  # bytes of runs
_OVERHEAD = 400  # bytes of Python's objects for each


class _Run(NamedTuple):
    """Entries in a row. What they mean depends only on their bytes, their format and the path before them."""

    entries: int
    data: bytes
    last_path: bytes


# Git rewrites the whole index to change one entry, and comparing a run is much quicker than reading it.
_clean_runs: dict[tuple[int, int, bytes], _Run] = {}


class UnknownVersion(ValueError):
    """No git that we know reads it."""


def stray_path(data: bytes, id_size: int) -> str | None:
    """A path that leaves the work tree or enters a git folder. Raises ValueError if the index is damaged."""
    if not data.startswith(b"DIRC"):  # git reads no further
        return None
    try:
        version, count = struct.unpack_from(">II", data, 4)
        if version not in (2, 3, 4):
            raise UnknownVersion(f"the index has the unknown version {version}")
        # The last extension leads to the table. It holds a hash, which may be of either length.
        marks = {len(data) - id_size - 12 - size for size in (20, id_size)}
        listed = (block for mark in marks for block in _blocks(data, mark))
        blocks = [(_HEADER, count), *itertools.islice(listed, _MOST_PARTS)]
        if len(blocks) > _MOST_PARTS or sum(size for _, size in blocks) > 2 * count:
            raise ValueError("its table of offsets is wrong")
        found = (_stray_in_block(data, *block, version, id_size) for block in blocks)
        return next(map(os.fsdecode, filter(None, found)), None)
    except (struct.error, IndexError):
        raise ValueError("it is cut short") from None
    finally:
        runs = _clean_runs.copy().items()  # another thread may be adding one
        held = (_OVERHEAD + len(key[2]) + len(run.data) + len(run.last_path) for key, run in runs)
        if sum(held) > _MOST_REMEMBERED:
            _clean_runs.clear()


def _stray_in_block(data: bytes, at: int, count: int, version: int, id_size: int) -> bytes | None:
    path = b""
    while count:
        key = version, id_size, path
        run = _clean_runs.get(key)
        if not run or run.entries > count or not data.startswith(run.data, at):
            paths, end = _read_run(data, at, min(count, _LONGEST_RUN), *key)
            if _strays(b"\0".join(paths)):
                return next(filter(_strays, paths))
            if end > len(data):
                raise ValueError("it is cut short")
            run = _clean_runs[key] = _Run(len(paths), data[at:end], paths[-1])
        at, count, path = at + len(run.data), count - run.entries, run.last_path
    return None


def _strays(paths: bytes) -> bool:
    spelled = b"/" + paths.lower().replace(b"\0", b"/") + b"/"
    return paths.startswith(b"/") or b"\0/" in paths or any(part in spelled for part in _STRAY)


def _read_run(
    data: bytes, at: int, most: int, version: int, id_size: int, path: bytes
) -> tuple[list[bytes], int]:
    """The paths that follow `path`, and where their entries end."""
    paths, before_flags = [], _STAT + id_size
    for _ in range(most):
        start = at + before_flags
        flags = data[start] << 8 | data[start + 1]
        start += 4 if flags & _EXTENDED else 2
        if version == 4:
            dropped, start = _number(data, start)
            end = data.index(0, start)
            path, at = path[: max(len(path) - dropped, 0)] + data[start:end], end + 1
        else:
            end = data.index(0, start)
            path = data[start:end]
            at += (end - at + 8) & ~7
        # Git goes by the stated length, and would find other entries than we do.
        if len(path) != flags & _LONG and not _LONG == flags & _LONG < len(path) <= _LONGEST_PATH:
            raise ValueError("an entry has the wrong length")
        paths.append(path)
        if not hash(path) % _USUAL_RUN:  # by the path, so that a new entry does not shift the later runs
            break
    return paths, at


def _number(data: bytes, at: int) -> tuple[int, int]:
    """A number of variable width, and where it ends."""
    number = data[at] & 0x7F
    while data[at] & 0x80:
        at += 1
        number = (number + 1) << 7 | data[at] & 0x7F
        if number > _LONGEST_PATH:
            raise ValueError("an entry has the wrong length")
    return number, at + 1


def _blocks(data: bytes, last: int) -> Iterator[tuple[int, int]]:
    """The offsets and counts at which git's threads read entries, if the index has a table of them."""
    if last < _HEADER or data[last : last + 4] != b"EOIE":
        return
    (at,) = struct.unpack_from(">I", data, last + 8)
    for _ in range(_MOST_PARTS):
        if at >= last:
            return
        name, size = struct.unpack_from(">4sI", data, at)
        if name == b"IEOT":
            yield from struct.iter_unpack(">II", memoryview(data)[at + 12 : at + 8 + size])
        at += 8 + size
    raise ValueError("it has too many extensions")
