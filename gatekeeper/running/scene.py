"""The facts that one line is judged and run under."""

import glob
import itertools
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from gatekeeper.caller import Caller
from gatekeeper.files import within
from gatekeeper.locate import runtime_folder
from gatekeeper.places import Places
from gatekeeper.policy import Policy
from gatekeeper.policy.model import Context
from gatekeeper.running import dotenv
from gatekeeper.sandbox import known, survey
from gatekeeper.sandbox.layout import Hidden


@dataclass(frozen=True)
class Scene:
    places: Places
    caller: Caller
    policy: Policy
    functions: frozenset[str] = frozenset()

    @property
    def environ(self) -> Mapping[str, str]:
        return self.caller.environ

    @property
    def workspace_writable(self) -> bool:
        """`/` and the home folder become writable only when they are named."""
        return self.places.named or not within(self.places.home, self.places.workspace)

    @cached_property
    def sealed(self) -> tuple[str, ...]:
        return self.places.state, os.path.realpath(runtime_folder())

    @cached_property
    def credential_paths(self) -> list[str]:
        """By name, present or not."""
        paths = known.credential_paths(self.places.home, self.environ)
        return [*paths, dotenv.path_of(self.places)] if self.hides_env_file else paths

    @cached_property
    def hides_env_file(self) -> bool:
        return dotenv.is_hidden(self.places, self.environ)

    @cached_property
    def credentials(self) -> list[Hidden]:
        return survey.hidden(self.credential_paths, (self.places.home, self.places.workspace))

    @cached_property
    def context(self) -> Context:
        hidden = (*self.credential_paths, *(item.path for item in self.credentials))
        inside = self.places.workspace + "/"  # an agent's worktree may lie inside its store
        return Context(
            cwd=self.caller.cwd,
            home=self.places.home,
            workspace=self.places.workspace,
            environ=self.environ,
            hidden=tuple(path for path in dict.fromkeys(hidden) if not inside.startswith(path + "/")),
            functions=self.functions,
            resolve=_resolve,
            expand=_expand,
        )


def _resolve(path: str) -> str:
    try:
        return os.path.realpath(path) if len(path) < 4096 else os.path.normpath(path)
    except (OSError, ValueError):
        return os.path.normpath(path)


def _expand(pattern: str) -> list[str]:
    """A pattern with many wild folders could walk the disk, so it gives nothing."""
    if sum(map(glob.has_magic, pattern.split("/"))) > 2 or len(pattern) > 1024:
        return []
    try:
        return list(itertools.islice(glob.iglob(pattern), 256))
    except (OSError, ValueError):
        return []
