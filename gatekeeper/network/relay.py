"""Move bytes between sockets, and end a connection from any thread."""

import contextlib
import fcntl
import os
import select
import socket
import struct
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

CHUNK = 64 * 1024
PIPE_SIZE = 1 << 20
PIPE_IDLE_MS = 200
# Once a user's pipes hold 64 MB, the kernel shrinks every new pipe of theirs. Other flows are copied.
_PIPES = threading.BoundedSemaphore(8)
# How long the last bytes of a command that has ended may take to leave.
GRACE_SECONDS = 1.0


class Session:
    """One accepted connection and the sockets opened for it. Only its own thread closes them."""

    def __init__(self, client: socket.socket) -> None:
        self.client = client
        self.delivered = threading.Event()  # clear while bytes from the sandbox may be on their way out
        self.delivered.set()
        self.aborted = False
        self._lock = threading.Lock()  # keeps `abort` off a descriptor that was closed and reused
        self._sockets: set[socket.socket] = set()
        self.adopt(client)

    def adopt(self, sock: socket.socket) -> socket.socket:
        with self._lock:
            if self.aborted:
                sock.close()
                raise ConnectionAbortedError("the command has ended")
            self._sockets.add(sock)
        # Both ends have already decided when to send. Holding a small write back again costs 40 ms.
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return sock

    def discard(self, sock: socket.socket) -> None:
        with self._lock:
            self._sockets.discard(sock)
            sock.close()

    def abort(self) -> None:
        """Wake every call that waits on its sockets."""
        with self._lock:
            self.aborted = True
            for sock in self._sockets:
                shut(sock, socket.SHUT_RDWR)

    def close(self) -> None:
        with self._lock:
            self.aborted = True
            while self._sockets:
                self._sockets.pop().close()
        self.delivered.set()


def end_sessions(sessions: Iterable[Session]) -> None:
    """Abort them, but let what a command wrote just before its exit arrive first."""
    deadline = time.monotonic() + GRACE_SECONDS
    for session in sessions:
        session.delivered.wait(max(0.0, deadline - time.monotonic()))
        session.abort()


def shut(sock: socket.socket, how: int) -> None:
    with contextlib.suppress(OSError):
        sock.shutdown(how)


def reset_on_close(sock: socket.socket) -> None:
    """Make the peer see an error, so that it cannot take a stream that was cut short for a whole one."""
    with contextlib.suppress(OSError):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


class Stream:
    """A blocking socket, and the bytes that were read from it but not yet used."""

    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock
        self.pending = b""

    def read(self, parse: Callable[[bytes], tuple[T, bytes] | None], deadline: float | None) -> T:
        """The next message. `parse` bounds its size."""
        try:
            while (parsed := parse(self.pending)) is None:
                if deadline is not None:
                    if (left := deadline - time.monotonic()) <= 0:
                        raise TimeoutError("timed out")
                    self.socket.settimeout(left)
                if not (data := self.socket.recv(CHUNK)):
                    raise ConnectionResetError("the connection was closed")
                self.pending += data
        finally:
            if deadline is not None:
                self.socket.settimeout(None)
        message, self.pending = parsed
        return message

    def take(self, size: int) -> bytes:
        """Up to `size` bytes, or none at the end of the stream."""
        if not self.pending:
            return self.socket.recv(size)
        data, self.pending = self.pending[:size], self.pending[size:]
        return data

    def copy_to(self, sink: socket.socket, length: int | None = None) -> None:
        """Pass on exactly `length` bytes, or all up to the end of the stream."""
        left = sys.maxsize if length is None else length
        while left and (data := self.take(min(left, CHUNK))):
            sink.sendall(data)
            left -= len(data)
            if len(data) == CHUNK and not self.pending:
                left -= _splice_burst(self.socket, sink, left)
        if left and length is not None:
            raise ConnectionResetError("the body was cut short")


def _splice_burst(source: socket.socket, sink: socket.socket, limit: int) -> int:
    """Move bytes inside the kernel until the source pauses or ends. Return how many."""
    moved = 0
    poller = select.poll()
    poller.register(source, select.POLLIN)
    with _pipe() as pipe:
        while pipe and moved < limit and poller.poll(PIPE_IDLE_MS):
            held = os.splice(source.fileno(), pipe[1], min(limit - moved, PIPE_SIZE))
            if not held:
                break
            moved += held
            while held:
                held -= os.splice(pipe[0], sink.fileno(), held)
    return moved


@contextlib.contextmanager
def _pipe() -> Iterator[tuple[int, int] | None]:
    with contextlib.ExitStack() as stack:
        ends = None
        if _PIPES.acquire(blocking=False):
            stack.callback(_PIPES.release)
            with contextlib.suppress(OSError):  # without a pipe, or with a small one, it is only slower
                ends = os.pipe()
                for end in ends:
                    stack.callback(os.close, end)
                fcntl.fcntl(ends[1], fcntl.F_SETPIPE_SZ, PIPE_SIZE)
        yield ends


def relay(session: Session, inside: Stream, outside: Stream) -> None:
    """Pass bytes both ways until both ways have ended. Each end of stream is passed on by itself."""
    received = threading.Event()

    def pump(source: Stream, sink: Stream, done: threading.Event, other_done: threading.Event) -> None:
        try:
            source.copy_to(sink.socket)
        except OSError:
            reset_on_close(source.socket)
            reset_on_close(sink.socket)
            shut(sink.socket, socket.SHUT_RD)  # the other way passes on what has arrived, then ends
            done.set()
            if not other_done.wait(GRACE_SECONDS):
                session.abort()
        else:
            shut(sink.socket, socket.SHUT_WR)
            done.set()

    session.delivered.clear()
    outbound = threading.Thread(
        target=pump, args=(inside, outside, session.delivered, received), name="gateway-out", daemon=True
    )
    outbound.start()
    pump(outside, inside, received, session.delivered)
    outbound.join()
