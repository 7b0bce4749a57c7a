"""Where the journal, the quarantine and the list of remotes are kept."""

import os

from gatekeeper.locate import private_runtime_folder, runtime_folder
from gatekeeper.places import Places


def _fallback(places: Places, name: str) -> str:
    return os.path.join(private_runtime_folder(), "projects", places.project_name, name)


def writable_folder(places: Places, name: str) -> str:
    """Make the folder `name` in the project's state, or under the runtime folder if HOME is read-only."""
    folder = os.path.join(places.project_state, name)
    try:
        os.makedirs(places.project_state, mode=0o700, exist_ok=True)
        os.makedirs(folder, mode=0o700, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    except OSError:
        pass
    folder = _fallback(places, name)
    os.makedirs(folder, mode=0o700, exist_ok=True)
    return folder


def stored(places: Places, name: str) -> list[str]:
    """The paths of all that `writable_folder(places, name)` has held, in either place."""
    folders = [os.path.join(places.project_state, name)]
    if os.path.isdir(os.path.join(runtime_folder(), "projects")):
        folders.append(_fallback(places, name))
    return [
        os.path.join(folder, entry)
        for folder in folders
        if os.path.isdir(folder)
        for entry in sorted(os.listdir(folder))
        if not entry.startswith(".")
    ]
