"""The remote URLs that confined commands wrote. They must not earn a network grant by being in the config."""

import json
import os
from collections.abc import Iterable

from gatekeeper.errors import GatekeeperError
from gatekeeper.files import locked, write_atomically
from gatekeeper.places import Places
from gatekeeper.plants import state

_VERSION = 1
_NAME = "urls.json"


def sandbox_made_remotes(places: Places) -> frozenset[str]:
    urls: set[str] = set()
    for path in state.stored(places, "remotes"):
        if os.path.basename(path) != _NAME:
            continue
        try:
            with open(path, "rb") as file:
                record = json.load(file)
            if record["version"] != _VERSION:
                raise ValueError("it is from another version of gatekeeper")
            urls.update(record["urls"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise GatekeeperError(
                f"cannot read {path}: {error}. Check the URLs in `git remote -v`, then delete that file."
            ) from error
    return frozenset(urls)


def record(places: Places, urls: Iterable[str]) -> None:
    if added := set(urls):
        path = os.path.join(state.writable_folder(places, "remotes"), _NAME)
        with locked(path):
            known = sandbox_made_remotes(places)
            if not added <= known:
                write_atomically(
                    path, json.dumps({"version": _VERSION, "urls": sorted(known | added)}).encode()
                )
