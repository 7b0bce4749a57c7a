"""The workspace's `.env`, which is hidden while git ignores it. A command must not be able to end that."""

import contextlib
import os
from collections.abc import Mapping

from gatekeeper.blocks import Block, grant_fix
from gatekeeper.files import write_atomically
from gatekeeper.places import Places
from gatekeeper.plants import ignored_env_file


def path_of(places: Places) -> str:
    return places.workspace + "/.env"


def _mark(places: Places) -> str:
    return os.path.join(places.project_state, "hide-env.toml")


def is_hidden(places: Places, environ: Mapping[str, str]) -> bool:
    ignored = ignored_env_file(places, environ) is not None
    if not os.access(_mark(places), os.F_OK):
        return ignored
    if ignored or not os.path.lexists(path_of(places)):  # all is as it was, or there is nothing to hide
        with contextlib.suppress(OSError):
            os.unlink(_mark(places))
        return ignored
    return True


def keep_hidden(places: Places, environ: Mapping[str, str]) -> Block | None:
    """Call during and after a line that began with the file hidden."""
    path = path_of(places)
    if not os.path.isfile(path) or is_hidden(places, environ):
        return None
    with contextlib.suppress(OSError):
        write_atomically(_mark(places), b"version = 1\n")
    reason = "git stopped ignoring it while a command ran; it stays hidden until git ignores it again"
    return Block("read", path, "", reason, grant_fix("read", path))
