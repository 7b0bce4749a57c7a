"""What was stopped, why, and how to lift it."""

import shlex
from dataclasses import asdict, dataclass
from typing import Literal

Kind = Literal["rule", "exec", "write", "read", "host", "socket", "env", "plant", "limit"]

# How the reason of a plant ends, if the sweep could undo it.
PUT_BACK, QUARANTINED = "it was put back", "it was moved to the quarantine"

GRANT_FLAGS: dict[str, str] = {
    "write": "--allow-write",
    "read": "--allow-read",
    "host": "--allow-host",
    "socket": "--allow-socket",
    "env": "--allow-env",
}


@dataclass(frozen=True, slots=True)
class Block:
    """One thing that was stopped.

    Where flags can lift it, `fix` is those flags alone, quoted for a shell, and so begins with `--`.
    Otherwise it is a sentence.
    """

    kind: Kind
    target: str
    segment: str
    reason: str
    fix: str

    def to_json(self) -> dict[str, str]:
        return asdict(self)


def grant_fix(kind: Kind, value: str) -> str:
    """The flag that grants `value`, as it would be typed."""
    return f"{GRANT_FLAGS[kind]} {shlex.quote(value)}"
