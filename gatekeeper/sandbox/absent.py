"""Write grants for paths that do not exist yet.

A mount needs something to stand on, and we cannot know whether a file or a folder is meant. So an
empty folder stands in. If the command opens it as a file, we swap it and open the file for it.
"""

import contextlib
import os
from collections.abc import Iterable

from gatekeeper.plants.model import Performed, Write
from gatekeeper.sandbox import kernel
from gatekeeper.sandbox.layout import Layout

_PASSED_FLAGS = os.O_ACCMODE | os.O_CREAT | os.O_EXCL | os.O_TRUNC | os.O_APPEND


class AbsentGrants:
    def __init__(self) -> None:
        self._made: list[str] = []  # folders of ours, outermost first
        self._unclaimed: set[str] = set()
        self._files: set[str] = set()

    def stand_in(self, paths: Iterable[str]) -> None:
        for path in paths:
            missing = []
            folder = path
            while not os.path.lexists(folder):
                missing.append(folder)
                folder = os.path.dirname(folder)
            with contextlib.suppress(OSError):  # then the command could not have made it either
                for folder in reversed(missing):
                    os.mkdir(folder)
                    self._made.append(folder)
                self._unclaimed.update(missing[:1])

    def perform(self, write: Write, layout: Layout) -> Performed | None:
        path = write.path
        if not (path in self._unclaimed or path in self._files) or layout.mounts.get(path) != "write":
            return None
        try:
            if write.operation == "mkdir" and path in self._unclaimed:
                self._unclaimed.remove(path)
                self._made.remove(path)
                return Performed()
            if write.operation != "open":
                return None
            if path in self._unclaimed:
                os.rmdir(path)
                self._unclaimed.remove(path)
                self._files.add(path)
            mode = write.mode & 0o777 & ~int(kernel.status_of(write.pid)["Umask"], 8)
            return Performed(fd=os.open(path, write.flags & _PASSED_FLAGS | os.O_NOFOLLOW, mode))
        except OSError as error:
            return Performed(error.errno or 1)

    def close(self) -> None:
        for folder in reversed(self._made):
            with contextlib.suppress(OSError):  # in use, and so no longer ours
                os.rmdir(folder)
