"""Shell state that passes from one line to the next. Sandboxed code writes it, so none of it is trusted."""

import os
import re
import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from gatekeeper.policy import steering_variable

LIMIT = 16 << 20
_END = "\0end of state\0"
_BASHS_OWN = re.compile(
    r"BASH.*|COMP_.*|EPOCH.*|HIST.*|S?RANDOM|SECONDS|LINENO|FUNCNAME|GROUPS|DIRSTACK|PIPESTATUS|E?UID|PPID"
    r"|SHELLOPTS|SHLVL|PWD|OPTERR|OPTIND|HOSTTYPE|MACHTYPE|OSTYPE|PS4|COLUMNS|LINES|_|__gatekeeper.*"
)

# For each variable: its name, its declaration and its value. Then functions, aliases and options.
_SAVE = r"""__gatekeeper_save() {
    { local __gatekeeper_status=$? __gatekeeper_name IFS=$'\n' -; set +eux; } 2>/dev/null
    {
        builtin printf '\0end of state\0%s\0' "$PWD"
        if DETAIL; then
            builtin compgen -A function; builtin printf '\0'
            builtin declare -f; builtin shopt -p; builtin umask -p; builtin printf '\0'
            for __gatekeeper_name in $(builtin compgen -v); do
                builtin printf '%s\0' "$__gatekeeper_name"
                builtin declare -p "$__gatekeeper_name"
                builtin printf '\0%s\0' "${!__gatekeeper_name}"
            done
        fi
    } 2>/dev/null >&FD
    return $__gatekeeper_status
}"""


@dataclass(frozen=True)
class Carry:
    cwd: str
    folder_only: bool = False
    status: int = 0
    script: str = ""  # restores everything; only ever read by a shell in the base sandbox
    plain: Mapping[str, str] = field(default_factory=dict)  # the variables that are simple text
    functions: tuple[str, ...] = ()

    def around(self, line: str, fd: int, wide: bool, environ: Collection[str]) -> str:
        """`line` with the state restored before it, and saved to `fd` after it.

        A `wide` line gets only variables that are inert: not exported, and with nothing to evaluate.
        """
        restore = self.script
        if wide:
            restore = "".join(
                f"{name}={shlex.quote(value)}\n"
                for name, value in self.plain.items()
                if name not in environ and not steering_variable(name) and not re.search(r"[$`]", value)
            )
        save = _SAVE.replace("FD", str(fd)).replace(
            "DETAIL", "((0))" if self.folder_only or wide else "((1))"
        )
        # All on one line, so that bash numbers the lines of the user's text from 1.
        prelude = (
            f"eval {_one_line(restore)} 2>/dev/null; eval {_one_line(save)}; trap __gatekeeper_save EXIT"
        )
        last_status = f"(exit {self.status}); " if self.status else ""
        return f"{prelude}; {last_status}eval {_one_line(line)}; {{ __gatekeeper_save; }} 2>/dev/null"

    def after(
        self, saved: bytes, status: int, given: Mapping[str, str], fleeting: Collection[str]
    ) -> "Carry":
        """The state that `saved` holds. `given` is the shell's first environment."""
        _, found, last = os.fsdecode(saved).rpartition(_END)
        cwd, *rest = last.split("\0")
        carry = replace(self, status=status, cwd=cwd if found and os.path.isabs(cwd) else self.cwd)
        if len(rest) < 3 or len(rest) % 3:
            return carry
        names, functions, *fields = rest[:-1]
        kept = [
            (name, declaration, value)
            for name, declaration, value in zip(fields[::3], fields[1::3], fields[2::3], strict=True)
            if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)
            and not _BASHS_OWN.fullmatch(name)
            and name not in fleeting
            and (given.get(name) != value or not declaration.startswith("declare -x"))
        ]
        gone = [name for name in given if name not in fields[::3] and name.isidentifier()]
        # Options come first: a function may need `extglob` to be read.
        script = "shopt -s extglob\n" + functions + "".join(declaration for _, declaration, _ in kept)
        return replace(
            carry,
            script=script + "".join(f"unset {name}\n" for name in gone),
            plain={name: value for name, text, value in kept if text[:11] in ("declare -- ", "declare -x ")},
            functions=tuple(
                name for name in names.split("\n") if name and not name.startswith("__gatekeeper")
            ),
        )


def _one_line(text: str) -> str:
    return "$'" + text.replace("\\", "\\\\").replace("'", "\\'").replace("\n", "\\n") + "'"
