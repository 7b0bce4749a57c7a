"""One pass over what a line wrote: find each plant, move it to the quarantine, put back what was there."""

import contextlib
import os
import time
from collections.abc import Callable, Container, Iterator
from dataclasses import replace
from functools import cached_property

from gatekeeper.blocks import Block, grant_fix
from gatekeeper.errors import GatekeeperError
from gatekeeper.files import within, within_any
from gatekeeper.places import Places
from gatekeeper.plants import (
    configs,
    disk,
    gitconfig,
    harmless,
    history,
    hostgit,
    quarantine,
    repository,
    settings,
)
from gatekeeper.plants.disk import Entry, Identity
from gatekeeper.plants.layout import POINTER
from gatekeeper.plants.ledger import LANDING, Ledger
from gatekeeper.plants.repository import Snapshot
from gatekeeper.text import shorten


def single_files(folder: str, names: dict[str, bool], workspace: str) -> Iterator[str]:
    """The gitfiles and settings in one folder's listing."""
    holds_settings = settings.nested(folder, workspace)
    for name, is_folder in names.items():
        if not is_folder and (holds_settings or name.lower() == ".git" or name.lower() in settings.names()):
            path = f"{folder}/{name}"
            if name.lower() == ".git" or settings.nested(path, workspace, link=disk.is_link(path)):
                yield path


def may_be_git_folder(names: dict[str, bool]) -> bool:
    return any(name.lower() in ("head", "worktrees") for name in names)


class Sweep:
    """Leaves in the ledger what the next sweep needs. Git is still checking out the `unfinished` paths."""

    def __init__(
        self, places: Places, ledger: Ledger, search_path: str, unfinished: Container[str] = ()
    ) -> None:
        self.places = places
        self.ledger = ledger
        self.layout = ledger.layout
        self.search_path = search_path
        self.unfinished = unfinished
        self.began = time.time_ns()
        self.blocks: list[Block] = []
        self.mounted = set(self.layout.read_only)
        self.repositories: dict[Identity, Snapshot | None] = {}  # as this sweep leaves them
        self.files: dict[str, Entry | None] = {}
        self.kept: set[Identity | str] = set()  # the keys of those two that the next sweep needs
        self.still_open: list[tuple[dict[str, int], str]] = []  # notes to renew
        self.histories: dict[str, history.History] = {}
        self.stack = contextlib.ExitStack()

    def run(self) -> list[Block]:
        ledger, layout = self.ledger, self.layout
        recent = self.began - LANDING
        with self.stack:
            for folder in layout.git_folders:
                self._try(self._folder, folder, True, True)
            for folder in layout.work_folders:
                self._try(self._folder, folder, True, True)
                self._try(self._folder, folder + "/.git", True, True)
            for folder, noted in ledger.folders.items():
                self._try(self._folder, folder, noted > recent)
            for path in ledger.files:
                anchored = path in layout.guarded or os.path.dirname(path) in layout.work_folders
                self._try(self._path, path, anchored or ledger.touched.get(path.lower(), 0) > recent)
            for top, noted in ledger.trees.items():
                if not ledger.trees.keys() & _above(top) or noted > recent:
                    self._try(self._tree, top, noted > recent or not ledger.watched)
        ledger.repositories = {key: found for key, found in self.repositories.items() if key in self.kept}
        ledger.files = {path: entry for path, entry in self.files.items() if path in self.kept}
        for notes in (ledger.folders, ledger.touched, ledger.checked_out, *[ledger.trees] * ledger.watched):
            for path in [path for path, noted in notes.items() if noted <= recent]:
                del notes[path]
        for notes, path in self.still_open:
            notes[path] = self.began
        ledger.swept = self.began
        return self.blocks

    def _try(self, step: Callable[..., None], path: str, *args: object) -> None:
        try:
            step(path, *args)
        except (OSError, ValueError, GatekeeperError) as error:
            reason = f"it could not be checked or disarmed: {error}"
            self._report(path, reason, "look at it before you run git or an agent there")

    def _report(self, path: str, reason: str, fix: str) -> None:
        self.blocks.append(Block("plant", path, "", reason, fix))

    # Finding

    def _tree(self, top: str, keep: bool) -> None:
        for folder, names in disk.walk(top) if disk.identity(top) else ():
            if keep or may_be_git_folder(names):
                self._try(self._folder, folder, keep)
            for path in single_files(folder, names, self.places.workspace):
                if not within_any(path, self.mounted):
                    self._try(self._file, path, keep)

    def _folder(self, folder: str, keep: bool, anchored: bool = False) -> None:
        key = disk.identity(folder)
        if key is None:
            return
        if keep:
            self.kept.add(key)
        if key in self.repositories:
            return
        self.repositories[key] = None
        if folder in self.layout.git_folders or repository.is_git_folder(folder):
            self.repositories[key] = self.ledger.repositories.get(key)  # stands if the next step fails
            self.repositories[key] = self._repository(folder, key, anchored)
        gitfile = disk.status(folder + "/.git")
        if gitfile and gitfile.st_ctime_ns > self.ledger.started and folder + "/.git" not in self.mounted:
            self._file(folder + "/.git", keep)

    def _path(self, path: str, keep: bool) -> None:
        """A noted path, which may now be a folder or lie behind a new symlink."""
        if keep:
            self.kept.add(path)
        if path in self.layout.guarded:
            link = os.path.dirname(path)
            while link not in self.layout.roots and link != "/":
                if disk.is_link(link):
                    self._file(link, keep)
                link = os.path.dirname(link)
        self._file(path, keep)
        if os.path.basename(path).lower() != ".git" and disk.identity(path):
            for leaf in disk.leaves(path):
                self._try(self._file, leaf, keep)

    # Whose change it is

    @cached_property
    def _recently_quarantined(self) -> list[quarantine.Item]:
        return quarantine.items(self.places, self.ledger.started)[0]

    def _was_restored(self, path: str, entry: Entry | None) -> bool:
        digest = quarantine.digest(path, entry)
        return any(item.restored and item.digest == digest for item in self._recently_quarantined)

    def _trusted(self, path: str, old: Entry | None) -> Entry | None:
        """`old`, unless another line had planted it just before this one looked."""
        if old is None or self._was_restored(path, old):
            return old
        digest = quarantine.digest(path, old)
        return None if any(item.digest == digest for item in self._recently_quarantined) else old

    def _is_the_persons(self, path: str, new: Entry | None, *, suspect: bool) -> bool:
        """Whether a change came from outside the line. Where `suspect`, the watcher's word is not enough."""
        ledger = self.ledger
        if new is not None and self._was_restored(path, new):
            return True
        if not ledger.watched or ledger.was_touched(path):
            return False
        if not suspect:
            return True
        if new is None:
            return ledger.was_idle(ledger.swept, self.began)
        return ledger.was_idle(disk.born(path), new.changed)

    def _accept(self, path: str, new: Entry | None, owner: Identity | str, folder: str = "") -> Entry | None:
        """Keep a harmless file that the line wrote, but not a way to change it unseen."""
        if new is None or not new.is_file:
            return new
        if new.links > 1 and new.data is not None:
            disk.put(path, new)
            return disk.read(path)
        if disk.may_be_open_for_writing(path):
            self.kept.add(owner)
            self.still_open.append((self.ledger.touched, path.lower()))
            if folder:
                self.still_open.append((self.ledger.folders, folder))
        return new

    def _undo(self, path: str, instead: Entry | None, reason: str) -> Entry | None:
        if instead is not None and instead.data is None:
            instead = None
        fix = quarantine.way_back(quarantine.take(self.places, path, reason))
        self._report(path, f"{reason}; it was moved to the quarantine", fix)
        if instead is not None:
            disk.put(path, instead)
        return disk.read(path) if instead else None

    # Git folders

    def _repository(self, folder: str, key: Identity, anchored: bool) -> Snapshot | None:
        before = self.ledger.repositories.get(key)
        is_new = before is None
        after = repository.snapshot(folder, self.mounted)
        for name, new in list(after.items()):
            path, old = f"{folder}/{name}", (before or {}).get(name)
            unchanged = new == old
            if unchanged and not self.ledger.was_touched(path):
                continue
            if self._is_the_persons(path, new, suspect=anchored or is_new):
                continue
            old = old if unchanged else self._trusted(path, old)
            reason, instead = None, None
            if not disk.alike(old, new):
                reason, instead = self._judge(folder, name, old, new, is_new)
            if reason is None or self.layout.lifted(f"{folder}/{name.partition('/')[0]}"):
                left = self._accept(path, new, key, folder)
            elif is_new and new.changed < self.ledger.started and self._unmake(folder, reason):
                return None
            else:
                left = self._undo(path, instead, reason)
            after.pop(name)
            after.update({name: left} if left else {})
        return after

    def _unmake(self, folder: str, reason: str) -> bool:
        """The line built a repository around files that were there before. Take its part, and leave those."""
        for name in ("HEAD", "worktrees"):
            if repository.is_git_folder(folder) and disk.exists(path := f"{folder}/{name}"):
                self._undo(path, None, f"it makes {folder} a git repository, in which {reason}")
        return not repository.is_git_folder(folder)

    def _judge(
        self, folder: str, name: str, old: Entry | None, new: Entry, is_new: bool
    ) -> tuple[str | None, Entry | None]:
        """Why a changed file of a git folder is a plant, and what should stand in its place."""
        if name.startswith("hooks/"):
            templates = (disk.read(os.path.realpath(f"{each}/{name}")) for each in self.layout.templates)
            if any(disk.alike(new, template) for template in templates):
                return None, None
            return f"git would run the hook {shorten(name.removeprefix('hooks/'), 60)}", old
        if new.text is None:
            return f"{name} is a symlink or a special file, or too large to check", old
        if name in repository.CONFIGS:
            return self._judge_config(f"{folder}/{name}", old, new, is_new)
        if name == "commondir":
            common = repository.shared_folder(folder, new.text)
            if not new.text or (common and new.text.strip() == b"../.." and repository.is_git_folder(common)):
                return None, None
            return "commondir sends git to another folder for its config and hooks", old
        if name == repository.TODO:
            self._report_execs(f"{folder}/{name}", (old and old.text) or b"", new.text)
            return None, None
        if name in (repository.STRATEGY, repository.PICK_OPTIONS):
            if harmless.runs_builtin_strategy(new.text, is_config=name == repository.PICK_OPTIONS):
                return None, None
            return "git would run its merge strategy as a program", old
        return f"{shorten(name, 60)} defines a remote outside the config", old

    def _judge_config(
        self, path: str, old: Entry | None, new: Entry, is_new: bool = False
    ) -> tuple[str | None, Entry | None]:
        if new.text is None:
            return "the config is a symlink or a special file, or too large to check", old
        try:
            change = configs.compare(
                self.places, path, old.text if old else None, new.text, new_repository=is_new
            )
        except gitconfig.ConfigSyntaxError as error:
            return f"the config cannot be checked, since {error}", old
        self._try(lambda _: configs.record_urls(self.places, self.layout, change), path)
        if not change.added:
            return None, None
        replaced = {setting.key for setting in change.added}
        former = [setting for setting in change.removed if setting.key in replaced]
        cleaned = replace(new, data=gitconfig.edited(new.text, change.added, former))
        return f"the config sets {configs.named(change.added)}, not known to be harmless", cleaned

    def _report_execs(self, path: str, old: bytes, new: bytes) -> None:
        known = set(harmless.pending_execs(old))
        if commands := [
            command for command in dict.fromkeys(harmless.pending_execs(new)) if command not in known
        ]:
            listed = "; ".join(shorten(command, 100) for command in commands[:5])
            self._report(
                path,
                f"an unfinished rebase will run this when it continues, also outside the sandbox: {listed}",
                "continue or abort the rebase through gatekeeper, or read `git rebase --edit-todo` first",
            )

    # Gitfiles, settings and protected files

    @cached_property
    def _former_files(self) -> set[Entry | None]:
        return set(self.ledger.files.values())

    def _file(self, path: str, keep: bool) -> None:
        if keep:
            self.kept.add(path)
        if path in self.files:
            return
        old = self.files[path] = self.ledger.files.get(path)
        if path in self.unfinished:
            self.kept.add(path)
            self.still_open += [(self.ledger.touched, path.lower()), (self.ledger.checked_out, path)]
            return
        new = disk.read(path)
        if new is not None and new.is_folder and old is None:
            return
        guard = self.layout.guard_over(path) if new or old else None
        moved = guard is None and path not in self.ledger.files and new in self._former_files
        if new is None is old or moved or (new == old and not self.ledger.was_touched(path)):
            self.files[path] = new
            return
        anchored = guard is not None or os.path.dirname(path) in self.layout.work_folders
        if self._is_the_persons(path, new, suspect=anchored or path not in self.ledger.files):
            self.files[path] = new
            return
        old = old if new == old else self._trusted(path, old)
        reason, instead = (None, None) if disk.alike(old, new) else self._judge_file(path, guard, old, new)
        if reason is None:
            self.files[path] = self._accept(path, new, path)
        elif new is not None:
            self.files[path] = self._undo(path, instead, reason)
        elif old is not None:
            disk.put(path, old)
            self.files[path] = disk.read(path)
            self._report(path, f"{reason}; it was put back", grant_fix("write", path))

    def _judge_file(
        self, path: str, guard: str | None, old: Entry | None, new: Entry | None
    ) -> tuple[str | None, Entry | None]:
        layout = self.layout
        setting = settings.nested(path, self.places.workspace, link=True)
        if guard is None and (new is None or new.is_folder or layout.lifted(setting[0] if setting else path)):
            return None, None
        if guard is None and new is not None and os.path.basename(path).lower() == ".git":
            return (None, None) if self._is_honest_gitfile(path, new) else (f"it is {POINTER}", old)
        if path.endswith(".sample") and guard and layout.in_git_folder(path):
            return None, None
        if self._is_committed(path, new, guard):
            return None, None
        if path in layout.configs and new is not None:
            return self._judge_config(path, old, new)
        what = layout.guarded[guard] if guard else setting[1] if setting else "a symlink to a protected path"
        verb = "removed" if new is None else "changed" if old else "created"
        unmatched = " to match no earlier commit" if new and path in self.ledger.checked_out else ""
        return f"it is {what}, and the command {verb} it{unmatched}", old

    def _is_honest_gitfile(self, path: str, new: Entry) -> bool:
        """That of a worktree, a submodule or `--separate-git-dir`, or one that git does not follow."""
        if new.text is None:
            return False
        if not new.text.startswith(b"gitdir: "):
            return True
        target = repository.gitfile_target(path, new.text)
        key = disk.identity(target) if target else None
        if target is None or key is None or within(target, self.places.cache):
            return False
        if repository.worktree_of(target) == os.path.dirname(path):
            return True
        made_here = key in self.ledger.repositories and self.ledger.repositories[key] is None
        return (made_here or not self.ledger.watched) and repository.is_git_folder(target)

    def _is_committed(self, path: str, new: Entry | None, guard: str | None, depth: int = 0) -> bool:
        """Whether a commit explains the change: in the workspace's repository, one older than the line."""
        layout = self.layout
        if layout.in_git_folder(path) or depth > 4:
            return False
        worktree = layout.worktree
        if guard is None:  # a clone or a submodule brings its own settings
            inner = (folder for folder in _above(path) if within(folder, self.places.workspace))
            worktree = next((folder for folder in inner if disk.exists(folder + "/.git")), worktree)
        if worktree is None or not within(path, worktree):
            return False
        try:
            if not self._history(worktree).has(os.path.relpath(path, worktree), new):
                return False
        except OSError:
            return False
        target = os.path.realpath(path)
        if new is None or not new.is_link or not within_any(target, [*layout.roots, self.places.cache]):
            return True
        reached = ((leaf, disk.read(leaf)) for leaf in disk.leaves(target))
        return all(
            entry is None or self._is_committed(leaf, entry, guard, depth + 1) for leaf, entry in reached
        )

    def _history(self, worktree: str) -> history.History:
        if worktree not in self.histories:
            layout = self.layout
            if worktree == layout.worktree and layout.git and layout.common:
                common = layout.common
                refs = self.ledger.refs or history.read_refs(layout.git, common, self.ledger.started)
            else:
                git = repository.git_folder_of(worktree) or worktree
                common = repository.shared_folder(git, disk.read_text(git + "/commondir")) or git
                refs = history.read_refs(git, common)
            program = hostgit.find_git(self.search_path, [*layout.roots, self.places.cache])
            self.histories[worktree] = self.stack.enter_context(history.opened(program, common, refs))
        return self.histories[worktree]


def _above(path: str) -> Iterator[str]:
    """The folders above `path`, nearest first."""
    while path := path.rpartition("/")[0]:
        yield path
