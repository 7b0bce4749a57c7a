"""Notice reads of hidden paths without trapping any open.

A hidden file's stand-in, and the link that stands for an entry of a hidden folder, lie on the
sandbox's own tmpfs. Using one moves its access time.
"""

import contextlib
import os

from gatekeeper.sandbox.layout import OURS, Layout


class Lures:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._fds: dict[str, int] = {}

    def set(self, root: str) -> None:
        """Call once the mounts stand, and before any of the command's code runs under `root`."""
        places = {path: root + path for path, hidden in self._layout.hidden.items() if not hidden.folder}
        for number, path in enumerate(self._layout.lures):
            places[path] = f"{root}{OURS}/{number}"
            os.symlink("hidden-by-gatekeeper", places[path])
        fds = {}
        for path, place in places.items():
            with contextlib.suppress(OSError):  # the host has just removed it
                os.utime(place, (0, 0), follow_symlinks=False)
                fds[path] = os.open(place, os.O_PATH | os.O_NOFOLLOW)
        self._fds = fds  # at once, since another thread calls `taken`

    def taken(self) -> list[str]:
        """The hidden paths reached for since the last call."""
        paths = [path for path, fd in self._fds.items() if os.fstat(fd).st_atime_ns]
        for path in paths:
            os.close(self._fds.pop(path))
        return paths

    def close(self) -> None:
        while self._fds:
            os.close(self._fds.popitem()[1])
