"""What a file tool's glob may match. Pure.

The agents use ripgrep's globs, node-glob's and git's pathspecs. Where those differ, a glob is taken to match
whatever one of them would.
"""

import fnmatch
import os
import re
from collections.abc import Callable, Iterable, Iterator

from gatekeeper.policy.braces import expand_braces

_MOST_READINGS = 256
_WILD = re.compile(r"[*?\[{\\]|[@+!]\(")
_PLAIN_CLASS = re.compile(r"\[[!^]?+[^\[\]\\]+\]")
_EXTENDED = re.compile(r"[@+!?*]\(")


def _readings(glob: str) -> Iterator[str]:
    """Each with no wildcard but `*`, `**` and `?`. Some agents split a glob at spaces and commas."""
    for word in {glob, *glob.split()}:
        for spelled in {word.replace("\\", ""), word.replace("\\", "/")}:
            simple = spelled if re.search(r"\[.*\\", word[:4096]) else _PLAIN_CLASS.sub("?", spelled)
            odd = "[" in simple or _EXTENDED.search(simple)
            for choice in ["*"] if odd else expand_braces(simple) or ["*"]:
                yield from (re.sub("[{}]", "", part) for part in {choice, *choice.split(",")} if part)


def matcher(globs: Iterable[str], folders: Iterable[str]) -> Callable[[str], bool]:
    """Whether one of `globs`, which begin in one of `folders`, may match the file at an absolute path."""
    readings = {reading.lower() for glob in globs for reading in _readings(glob)}
    if len(readings) > _MOST_READINGS:
        readings = {"*"}
    by_name = {reading for reading in readings if "/" not in reading}
    by_path = {
        re.sub(r"/?\*\*/", "*/", os.path.normpath("/" + reading.lstrip("/")))
        for reading in readings - by_name
    }
    starts = {folder.rstrip("/").lower() for folder in folders}

    def matches(path: str) -> bool:
        path = path.lower()
        tails = [path.removeprefix(start) for start in starts if path.startswith(start + "/")]
        return any(fnmatch.fnmatchcase(os.path.basename(path), glob) for glob in by_name) or any(
            fnmatch.fnmatchcase(tail, glob) for tail in tails for glob in by_path
        )

    return matches


def anchored(glob: str) -> Iterator[tuple[str, str]]:
    """Each folder in which a walk for `glob` may begin, with the glob below it; "" if nothing is wild."""
    choices = {glob, *(expand_braces(glob) or ["/**"]), glob.replace("\\", "/")}
    for choice in sorted(choices) if len(choices) <= _MOST_READINGS else ["/**"]:
        wild = _WILD.search(choice)
        cut = choice.rfind("/", 0, wild.start()) + 1 if wild else len(choice)
        folder, rest = choice[:cut], choice[cut:]
        if climbs := rest.split("/").count(".."):
            folder, rest = folder + "../" * climbs, "*"
        yield folder, rest
