"""The guard of one line: what to mount, what the watcher must ask, and the sweep."""

import errno
import os
import threading
import time
from collections.abc import Mapping, Sequence

from gatekeeper.blocks import Block, grant_fix
from gatekeeper.errors import GatekeeperError
from gatekeeper.files import within, within_any
from gatekeeper.places import Places
from gatekeeper.plants import checkout, configs, disk, gitconfig, history, repository, settings
from gatekeeper.plants.layout import HOOKS, survey
from gatekeeper.plants.ledger import LANDING, Journal, Ledger, abandoned
from gatekeeper.plants.model import Performed, Refused, Write
from gatekeeper.plants.reasons import git_reason
from gatekeeper.plants.sweep import Sweep, may_be_git_folder, single_files

_GIT_NAMES = (".git", *repository.MARKERS, *repository.CONFIGS, *repository.SUBFOLDERS)
_RENAME_EXCHANGE = 2
_CHECKOUT_GRACE = 2 * 10**9  # how long a sweep waits for git to finish a file


class Guard:
    """Made before a line starts and shared by its sandboxes. Thread-safe.

    The watcher calls `tick` for every write that it traps, `enter` for the first in each folder, and
    `before_write` for those that the guard asks for. `names` holds lower-case spellings too: on a file system
    that ignores case, look a name up in lower case.
    """

    def __init__(
        self,
        places: Places,
        cwd: str,
        environ: Mapping[str, str],
        *,
        protect: Sequence[str] = (),
        granted: Sequence[str] = (),
        watched: bool = True,
    ) -> None:
        self._places = places
        self._search_path = environ.get("PATH", "")
        self._layout = layout = survey(places, cwd, environ, protect, granted)
        self._mounted = set(layout.read_only)
        self._lock = threading.RLock()
        self._written = not watched
        self._heartbeat = 0
        self._checkouts: dict[str, int] = {}  # path to the process that last wrote it
        self._ledger = ledger = Ledger(layout, watched, time.time_ns())
        self._journal = Journal(places, ledger)

        self.read_only: tuple[str, ...] = tuple(layout.read_only)
        self.pinned: tuple[str, ...] = tuple(layout.pinned)
        self.writable: tuple[str, ...] = tuple(layout.writable)
        names = {*_GIT_NAMES, *settings.names(), *map(os.path.basename, layout.guarded)}
        self.names: frozenset[str] = frozenset(names | {name.lower() for name in names})

        for folder in (
            *layout.git_folders,
            *layout.work_folders,
            *(f + "/.git" for f in layout.work_folders),
        ):
            if (key := disk.identity(folder)) and key not in ledger.repositories:
                ledger.repositories[key] = self._snapshot(folder)
        for path in (*layout.guarded, *(folder + "/.git" for folder in layout.work_folders)):
            if not within_any(path, self._mounted) and not self._in_snapshot(path):
                entry = disk.read(path)
                if entry is None or not entry.is_folder:
                    ledger.files[path] = entry
        if not watched:
            self._note_refs()
            for top in (places.workspace, *layout.writable):
                self._note_tree(top)

    @property
    def dirty(self) -> bool:
        """Whether a sweep is due: the line wrote since the last one, or a write may have been under way."""
        ledger = self._ledger
        return self._written or bool(ledger.touched or ledger.trees)

    def tick(self) -> None:
        """Say that the line is about to write, anywhere: /dev and the tool caches too.

        The path that the watcher reads can be a decoy, but the moment cannot. Once this has been called, a
        protected file that appears while the line is making no write is known to be the person's own.
        Without it, every such file in the workspace root is taken for a plant.
        """
        now = time.time_ns()
        busy = self._ledger.busy
        if busy and 0 <= now - busy[-1][1] < LANDING and now < self._heartbeat:
            busy[-1][1] = now
            return
        with self._lock:
            busy = self._ledger.busy = self._ledger.busy or []
            busy.append([now, now])
            if len(busy) > 1000:
                busy[:2] = [[busy[0][0], busy[1][1]]]
            self._heartbeat = now + 10**9
            self._journal.heartbeat()

    def enter(self, folder: str) -> bool:
        """Record a folder before the first write into it. True: call `before_write` for each one."""
        with self._lock:
            self._written = True
            return self._note_folder(folder)

    def before_write(self, write: Write) -> Refused | Performed | None:
        with self._lock:
            self._written = True
            try:
                answer = self._decide(write)
                if answer is None:
                    self._note_write(write)
                return answer
            except (OSError, GatekeeperError) as error:
                return _refused(write.path, f"the write could not be checked: {error}")

    def sweep(self) -> list[Block]:
        with self._lock:
            ledger = self._ledger
            recent = time.time_ns() - _CHECKOUT_GRACE
            self._checkouts = {
                path: pid
                for path, pid in self._checkouts.items()
                if ledger.checked_out.get(path, 0) > recent and checkout.git_command(pid, ())
            }
            blocks = Sweep(self._places, ledger, self._search_path, self._checkouts).run()
            self._written = False
            self._journal.settle()
            return blocks

    def close(self) -> None:
        """If writes are still unswept, the journal stays for `recover`."""
        with self._lock:
            self._journal.close(remove=not self._written and not self._checkouts)

    # Recording what was there before

    def _snapshot(self, folder: str) -> repository.Snapshot | None:
        if folder in self._layout.git_folders or repository.is_git_folder(folder):
            return repository.snapshot(folder, self._mounted)
        return None

    def _in_snapshot(self, path: str) -> bool:
        folder, name = os.path.split(path)
        return folder in self._layout.git_folders and name in (*repository.CONFIGS, "commondir", "hooks")

    def _note_before(self, folder: str, *, plain: bool = False) -> bool:
        """Record `folder` as it is, unless that was done. Returns whether it was a git folder."""
        key = disk.identity(folder)
        if key is not None and key not in self._ledger.repositories:
            self._journal.note("repositories", key, None if plain else self._snapshot(folder))
        return key is not None and self._ledger.repositories[key] is not None

    def _note_folder(self, folder: str) -> bool:
        layout = self._layout
        if layout.common and within(folder, layout.common):
            self._note_refs()
        self._journal.note("folders", folder, time.time_ns())
        was_git_folder = self._note_before(folder)
        above, name = os.path.split(folder)
        if name.lower() in repository.SUBFOLDERS:
            self._note_folder(above)
            return True
        return was_git_folder or bool(
            settings.nested(folder, self._places.workspace) or layout.guard_over(folder)
        )

    def _note_refs(self) -> None:
        layout = self._layout
        if not self._ledger.refs and layout.git and layout.common:
            self._journal.note_all("refs", history.read_refs(layout.git, layout.common, self._ledger.started))

    def _note_file(self, path: str) -> None:
        if path not in self._ledger.files:
            entry = disk.read(path)
            if entry is None or not entry.is_folder:
                self._journal.note("files", path, entry)

    def _note_tree(self, top: str) -> None:
        for folder, names in disk.walk(top) if disk.identity(top) else ():
            self._note_before(folder, plain=not may_be_git_folder(names))
            for path in single_files(folder, names, self._places.workspace):
                if not within_any(path, self._mounted):
                    self._note_file(path)
        self._journal.note("trees", top, time.time_ns())

    def _note_write(self, write: Write) -> None:
        operation, path, source = write.operation, write.path, write.source or ""
        paths = [path, source] if operation == "rename" else [path]
        if operation == "rename" and (disk.identity(source) or (write.flags & _RENAME_EXCHANGE)):
            for each in paths:
                self._note_tree(each)
                self._journal.note("touched", each.lower(), time.time_ns())
        elif operation == "symlink":
            # Writes in the tool caches are not watched, so all that a link shows of them is new.
            target = os.path.normpath(os.path.join(os.path.dirname(path), source))
            if within(target, self._places.cache) and disk.identity(target := os.path.realpath(target)):
                self._journal.note("trees", target, time.time_ns())
                self._journal.note("touched", target.lower(), time.time_ns())
        for each in paths:
            folder, name = os.path.split(each)
            name = name.lower()
            link = operation == "symlink" or (operation in ("rename", "link") and name in self.names)
            single = name == ".git" or settings.nested(each, self._places.workspace, link=link)
            if single and operation not in ("mkdir", "rmdir"):
                self._note_file(each)
            if single or name in self.names or os.path.basename(folder).lower() in repository.SUBFOLDERS:
                self._note_folder(folder)
                if operation not in ("mkdir", "rmdir"):
                    self._journal.note("touched", each.lower(), time.time_ns())

    # Answering the watcher

    def _decide(self, write: Write) -> Refused | Performed | None:
        layout, operation, path, source = self._layout, write.operation, write.path, write.source or ""
        if operation in ("rename", "link") and (refused := self._check_source(write)):
            return refused
        guard = layout.guard_over(path) or self._guard_below(write)
        if guard is None:
            return None
        present = disk.exists(path)
        if present if operation == "mkdir" else not present and operation in ("unlink", "rmdir"):
            return None  # the kernel's own error is the right one
        if operation == "rename" and path in layout.configs and source == path + ".lock" and not write.flags:
            return self._write_config(path, source)
        if self._is_checkout(write):
            return self._check_out(write)
        inert = path == guard if operation == "mkdir" else operation == "open" and path.endswith(".sample")
        if inert and layout.guarded[guard] == HOOKS and not within_any(path, self._mounted):
            return None  # `git init` fills in a hooks folder that is missing
        if write.mounted_read_only and "/__pycache__" in path:
            return None
        return _refused(path, f"it is {layout.guarded[guard]}")

    def _check_source(self, write: Write) -> Refused | None:
        layout, source = self._layout, write.source or ""
        guard = layout.guard_over(source)
        if guard is None and write.operation == "rename" and disk.identity(source):
            guard = next(
                (path for path in layout.guarded if within(path, source) and disk.exists(path)), None
            )
        if guard is not None and disk.exists(source):
            return _refused(source, f"it is or holds {layout.guarded[guard]}", guard)
        if write.operation == "link" and not layout.lifted(source):
            setting = settings.nested(source, self._places.workspace)
            if what := setting[1] if setting else git_reason(source):
                return _refused(source, f"it is {what}, and a hard link would let it be changed unseen")
        return None

    def _guard_below(self, write: Write) -> str | None:
        """The guarded path that a symlink or a moved folder would bring with it."""
        source = write.source or ""
        if write.operation not in ("symlink", "rename", "link"):
            return None
        above = write.path.lower() + "/"
        for path in self._layout.guarded:
            if path.lower().startswith(above) and (
                write.operation == "symlink"
                or disk.is_link(source)
                or disk.exists(f"{source}/{path[len(above) :]}")
            ):
                return path
        return None

    def _write_config(self, path: str, lock: str) -> Refused | Performed | None:
        """Git renames its lock file onto the config, which a mount forbids. Copy it in if it is harmless."""
        new = disk.read_text(lock)
        if new is None:
            return _refused(path, f"{lock} is not a regular file of a size that can be checked")
        try:
            change = configs.compare(self._places, path, disk.read_text(path), new)
        except gitconfig.ConfigSyntaxError as error:
            return _refused(path, f"the new config cannot be checked, since {error}")
        if change.added or change.removed:
            keys = configs.named(change.added or change.removed)
            return _refused(
                path, f"{'setting' if change.added else 'removing'} {keys} is not known to be harmless"
            )
        if change.reordered:
            return _refused(path, "it reorders or repeats settings that are not known to be harmless")
        configs.record_urls(self._places, self._layout, change)
        if not within_any(path, self._mounted):
            return None
        try:
            disk.overwrite(path, new)
            disk.remove(lock)
        except OSError as error:
            return Performed(error.errno or errno.EIO)
        return Performed()

    def _is_checkout(self, write: Write) -> bool:
        layout = self._layout
        return (
            write.operation in checkout.OPERATIONS
            and within(write.path, self._places.workspace)
            and not layout.in_git_folder(write.path)
            and checkout.is_checkout(checkout.git_command(write.pid, [*layout.roots, self._places.cache]))
        )

    def _check_out(self, write: Write) -> Refused | Performed | None:
        path = write.path
        self._note_refs()
        if write.operation not in ("mkdir", "rmdir"):
            self._note_file(path)
            if (old := self._ledger.files.get(path)) and old.data is None:
                return _refused(
                    path, "it is protected, and too large to be put back if the checkout is wrong"
                )
            self._journal.note("touched", path.lower(), time.time_ns())
            self._journal.note("checked_out", path, time.time_ns())
            self._checkouts[path] = write.pid
        return checkout.perform(write) if within_any(path, self._mounted) else None


def _refused(path: str, reason: str, grant: str | None = None) -> Refused:
    return Refused(Block("write", path, "", reason, grant_fix("write", grant or path)))


def recover(places: Places) -> list[Block]:
    """Finish the sweeps of processes that died. Those of live guards, in any process, are left alone."""
    blocks = []
    for path, ledger in abandoned(places):
        if ledger is None:
            reason = f"a command was never swept, and its journal {path} is damaged or from another version"
            fix = "look at the git config and hooks of the repositories that it wrote"
            blocks.append(Block("plant", places.workspace, "", reason, fix))
        else:
            blocks += Sweep(places, ledger, "").run()
    return blocks
