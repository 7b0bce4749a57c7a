"""Start a project's service, once, however many clients find it missing."""

import _socket
import fcntl
import os
import sys

from gatekeeper.service.client import PACKAGE, connect

# Our folder goes last on the path: in a checkout it is a workspace, where a command could plant a `json.py`.
_BOOT = (
    "import sys; sys.path.insert(0, sys.argv[1]); import gatekeeper; sys.path.append(sys.path.pop(0)); "
    "from gatekeeper.service.server import main; main(*sys.argv[2:])"
)


def lock(address: str) -> int:
    """Held by whoever makes or removes a socket. Close it to let go."""
    fd = os.open(os.path.dirname(address), os.O_RDONLY | os.O_DIRECTORY)
    fcntl.flock(fd, fcntl.LOCK_EX)
    return fd


def start(address: str, workspace: str) -> _socket.socket:
    """We bind the socket ourselves, so that other clients can queue on it while the service loads."""
    held = lock(address)
    listener = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    try:
        if link := connect(address):
            return link
        if os.path.lexists(address):
            os.unlink(address)
        listener.bind(address)
        listener.listen(1024)
        link = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
        link.connect(address)
        argv = [sys.executable, "-I", "-X", "utf8", "-c", _BOOT, os.path.dirname(PACKAGE), address, workspace]
        silence = [(os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_RDWR, 0) for number in (1, 2)]
        os.posix_spawn(
            argv[0],
            argv,
            {name: value for name, value in os.environ.items() if name == "GATEKEEPER_IDLE_SECONDS"},
            file_actions=[(os.POSIX_SPAWN_DUP2, listener.fileno(), 0), *silence],
            setsid=True,
            setsigmask=(),
            setsigdef=range(1, 32),
        )
        return link
    finally:
        listener.close()
        fcntl.flock(held, fcntl.LOCK_UN)
        os.close(held)
