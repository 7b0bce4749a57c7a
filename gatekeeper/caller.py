"""The process on whose behalf a command is judged or run."""

import os
import select
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field


@dataclass
class Caller:
    """In the service this is another process, so use it in place of `os.environ`, `sys.stdout` and the like."""

    cwd: str
    environ: Mapping[str, str]
    fds: Mapping[int, int] = field(default_factory=lambda: {0: 0, 1: 1, 2: 2})  # its numbers to ours
    # Shows a text on its terminal and returns one of the given keys, or "". None where it has no terminal.
    prompt: Callable[[str, str], str] | None = None

    def path(self, name: str) -> str:
        """A path argument made absolute, with `~` expanded."""
        if (name == "~" or name.startswith("~/")) and self.environ.get("HOME"):
            name = self.environ["HOME"] + name[1:]
        return os.path.normpath(os.path.join(self.cwd, name))

    def out(self, text: str) -> None:
        """Print a line on standard output."""
        write_all(self.fds[1], (text + "\n").encode(errors="surrogateescape"))

    def say(self, text: str) -> None:
        """Print a message of our own on standard error."""
        lines = "".join(f"gatekeeper: {line}\n" for line in text.split("\n"))
        write_all(self.fds[2], lines.encode(errors="surrogateescape"))


def write_all(fd: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(fd, view) :]
        except BlockingIOError:  # Node hands its children non-blocking pipes
            poller = select.poll()
            poller.register(fd, select.POLLOUT)
            poller.poll()
