"""Run the segments that have a sandbox of their own, as the stub asks for them."""

import contextlib
import os
import signal
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from gatekeeper.blocks import Block, grant_fix
from gatekeeper.caller import Caller, write_all
from gatekeeper.errors import GatekeeperError
from gatekeeper.policy import confirms, harmless_variable
from gatekeeper.policy.model import Decision, Profile, Segment
from gatekeeper.running import broker, grants
from gatekeeper.running.broker import Call
from gatekeeper.running.sandboxes import Sandbox
from gatekeeper.running.streams import Streams
from gatekeeper.running.supervisor import TICK, Supervisor, Wake
from gatekeeper.running.terminal import readable
from gatekeeper.sandbox import spawn, survey
from gatekeeper.sandbox.spawn import Launch
from gatekeeper.text import visible

if TYPE_CHECKING:
    from gatekeeper.running.transport import Transport

_AT_ONCE = 128


def with_stubs(line: str, decision: Decision, stub: str) -> str:
    anchors = {s.anchor: index for index, s in enumerate(decision.segments) if s.anchor is not None}
    pieces, done = [], 0
    for anchor, index in sorted(anchors.items()):
        pieces += [line[done:anchor], f"{stub} {index} "]
        done = anchor
    return "".join(pieces) + line[done:]


class Segments:
    def __init__(self, line: str, decision: Decision, base: Sandbox, supervisor: Supervisor) -> None:
        self._line, self._decision, self._base, self._supervisor = line, decision, base, supervisor
        self._sandboxes, self._scene = supervisor.sandboxes, supervisor.sandboxes.scene
        self._began_ns = time.clock_gettime_ns(5)  # CLOCK_REALTIME_COARSE, which stamps files
        self._uses: Counter[int] = Counter()
        self._remote: list[Segment] = []  # the git segments that are running now
        self._lock = threading.Lock()
        self._room = threading.BoundedSemaphore(_AT_ONCE)
        self.transport: Transport | None = None
        if base.confinement and any(segment.sandbox.remote for segment in decision.segments):
            from gatekeeper.running import transport

            self.transport = transport.Transport(self._sandboxes)

    @contextlib.contextmanager
    def channel(self, handle: Callable[[Call], int | None]) -> Iterator[int]:
        """A descriptor to give to a sandbox. Its requests are served for as long as one holds it."""
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)

        def serve() -> None:
            with ours, contextlib.suppress(EOFError, OSError):
                while True:
                    if call := broker.receive(ours):
                        self._room.acquire()
                        threading.Thread(target=self._answer, args=[call, handle], daemon=True).start()

        threading.Thread(target=serve, daemon=True).start()
        with theirs:
            yield theirs.fileno()

    def _answer(self, call: Call, handle: Callable[[Call], int | None]) -> None:
        with call.link, contextlib.ExitStack() as stack:
            stack.callback(self._room.release)
            stack.callback(call.release)
            try:
                stack.enter_context(self._supervisor.busy())
                status = handle(call)
            except (GatekeeperError, OSError, ValueError) as error:
                self._supervisor.complain(f"{visible(call.argv[0])} was not run: {error}")
                status = 125
            if status is not None:
                call.reply(status)

    def handle(self, call: Call) -> int | None:
        """A request from the base sandbox."""
        if not call.what.isdecimal():
            return self._run_transport(self._decision.base, call)
        index = int(call.what)
        segments = self._decision.segments
        if not 0 <= index < len(segments) or segments[index].anchor is None:
            raise ValueError("no such segment was approved")
        segment, base = segments[index], self._decision.base
        profile, narrow = segment.sandbox, grants.narrowed(segment.sandbox, base)
        program = grants.program_of(call)
        if program is None:
            self._leave(call, None)
            return None
        try:
            if profile != narrow:
                self._confirm(index, program, call)
        except grants.NotGranted as why:
            fix = "run it as a line of its own, with the grant as a flag"
            reason = f"it ran without its grant: {why}"
            self._sandboxes.reporter.report(Block("exec", program, segment.text, reason, fix))
            profile = narrow
        if replace(profile, remote=None) == replace(base, remote=None):
            self._leave(call, segment if profile.remote else None)
            return None

        if profile != narrow:
            self._supervisor.sweep()  # before the grant
        sandbox = self._sandboxes.open(profile, segment.text)
        with sandbox.undo as undo:
            if profile == narrow:  # it has nothing to borrow
                environ = {**call.environ, **{name: sandbox.environ[name] for name in sandbox.fleeting}}
            else:
                environ = self._granted_environment(sandbox, segment, program, call)
            files = {}
            if profile.remote and self.transport and sandbox.confinement:
                undo.enter_context(self._reaching(segment))
                channel = self._channel_in(call, partial(self._run_transport, profile))
                files = self.transport.files(undo.enter_context(channel))
                environ |= self.transport.environment
            argv = [program, *call.argv[1:]]
            return self._run(call, sandbox, argv, environ, segment.text, call.argv[0], files)

    @contextlib.contextmanager
    def _channel_in(self, call: Call, handle: Callable[[Call], int | None]) -> Iterator[int]:
        """Add a channel to the descriptors of what `call` will start, and give its number there."""
        with self.channel(handle) as channel:
            yield spawn.hand_in(call.fds, os.dup(channel))

    @contextlib.contextmanager
    def _reaching(self, segment: Segment) -> Iterator[None]:
        """While a git segment lasts, its transport has the grant."""
        self._remote.append(segment)
        try:
            yield
        finally:
            self._remote.remove(segment)

    def _confirm(self, index: int, program: str, call: Call) -> None:
        segment, scene = self._decision.segments[index], self._scene
        if not confirms(segment, call.argv, scene.policy, replace(scene.context, cwd=call.cwd)):
            raise grants.NotGranted("its arguments, once expanded, are not what was approved")
        plantable = self._sandboxes.plantable
        grants.check_program(
            program, call, segment.sandbox, scene.environ, scene.places.workspace, plantable, self._began_ns
        )
        with self._lock:
            self._uses[index] += 1
            if self._uses[index] > 1 and not segment.repeats:
                raise grants.NotGranted("the line runs it once, and it has run")

    def _granted_environment(
        self, sandbox: Sandbox, segment: Segment, program: str, call: Call
    ) -> dict[str, str]:
        passing, dropped = grants.passing_variables(
            call.environ, self._base.environ, self._line, sandbox.profile.env
        )
        for name in dropped:
            reason = "it could steer a program that has a grant, so it was not passed on"
            block = Block("env", name, segment.text, reason, grant_fix("env", name))
            reporter = self._sandboxes.reporter
            tell = reporter.report if name in segment.text else reporter.suspect
            tell(block)
        unset = self._base.environ.keys() - call.environ.keys()
        environ = {k: v for k, v in sandbox.environ.items() if k not in unset or not harmless_variable(k)}
        folders = grants.trusted_path(self._scene.environ, self._sandboxes.plantable)
        if sandbox.profile.venv:  # it runs the environment's code by design
            if survey.is_venv_folder(os.path.dirname(program)):
                folders.insert(0, os.path.dirname(program))
            passing |= {name: call.environ[name] for name in ("VIRTUAL_ENV",) if name in call.environ}
        else:
            environ = grants.without_plantable(environ, self._sandboxes.plantable)
        return {**environ, **passing, "PATH": ":".join(folders) or "/usr/bin:/bin", "PWD": call.cwd}

    def _leave(self, call: Call, remote: Segment | None) -> None:
        """Let the stub run it where it is."""
        call.release()
        with self._reaching(remote) if remote else contextlib.nullcontext():
            call.reply("here")
            while remote and not self._supervisor.ended and not readable([call.link.fileno()], TICK):
                pass

    def _run_transport(self, base: Profile, call: Call) -> int:
        """`base` is the sandbox of the git that asks."""
        from gatekeeper.running.transport import CREDENTIAL_HELPER

        transport = self.transport
        if transport is None or call.what not in ("ssh", "http"):
            raise ValueError("no such segment was approved")
        segment = max(self._remote, key=lambda s: s.sandbox.remote == "push", default=None)
        direction = segment.sandbox.remote if segment else base.remote
        errand = transport.errand(call, base, direction, approved=bool(segment and segment.decision == "ask"))
        text = segment.text if segment else ""
        if errand.profile != base:
            self._supervisor.sweep()
        sandbox = self._sandboxes.open(errand.profile, text, errand.forbidden)

        def give_credential(asking: Call) -> int:
            if errand.credential and asking.argv[-1] == "get":
                with open(asking.fds[0], "rb", closefd=False) as file:
                    write_all(asking.fds[1], errand.credential(os.fsdecode(file.read(1 << 16))))
            return 0

        with sandbox.undo, self._channel_in(call, give_credential) as number:
            environ = {**errand.environ, **{name: sandbox.environ[name] for name in sandbox.fleeting}}
            if errand.profile != base:
                path = ":".join(grants.trusted_path(self._scene.environ, self._sandboxes.plantable))
                clean = grants.without_plantable(sandbox.environ, self._sandboxes.plantable)
                environ = {**clean, **environ, "PATH": path or "/usr/bin:/bin"}
            helper = broker.stub_script(number, "credential", "credential")
            files = {**errand.files, CREDENTIAL_HELPER: helper}
            return self._run(call, sandbox, list(errand.argv), environ, text, files=files)

    def _run(
        self,
        call: Call,
        sandbox: Sandbox,
        argv: list[str],
        environ: Mapping[str, str],
        text: str,
        name: str | None = None,
        files: Mapping[str, bytes] | None = None,
    ) -> int:
        caller = self._scene.caller
        fds = dict(call.fds)
        with contextlib.ExitStack() as stack:
            launch = Launch(argv, call.cwd, environ, fds, call.umask, caller.allowance, name=name)
            # A terminal controls one session only, so a full-screen program or sudo needs another.
            streams = None
            if os.isatty(fds[0]) and (os.isatty(fds[1]) or not sandbox.confinement):
                streams = Streams(Caller(call.cwd, environ, fds, pid=0), set(fds), None, outlived=False)
                stack.callback(streams.finish)
                launch = replace(launch, fds=streams.fds, terminal=streams.terminal_number)
            wake = stack.enter_context(Wake())
            sandbox.changed = wake.ring
            member = stack.enter_context(self._supervisor.running(sandbox, launch, text, files))
            if streams:
                streams.started()
            else:
                call.release()
            call.reply("started")
            process, links = member.process, [call.link.fileno()]
            while process.status is None:
                if wake.wait(links, None):
                    signals = _receive(call.link)
                    links = links if signals else []
                    for number in signals or [signal.SIGKILL]:
                        process.signal(number)
            # Its grant ends with it, so nothing that it started may live on.
            process.kill()
            process.quiet.wait()
            if process.error:
                raise process.error
            if streams and process.status == 128 + signal.SIGINT:
                self._supervisor.interrupt()  # its own terminal took the Ctrl-C that the shell would have had
            return 124 if member.timed_out else process.status


def _receive(link: socket.socket) -> list[int]:
    try:
        return [number for number in link.recv(64) if 0 < number < signal.NSIG]
    except OSError:
        return []
