"""What a bash line is made of. Offsets count characters of the text given to `parse`.

Never change one of these. Most are not frozen only because that doubles the time to make them.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

PartKind = Literal["text", "tilde", "parameter", "command", "process", "arithmetic"]


@dataclass(slots=True, unsafe_hash=True)
class Part:
    """A run of one word.

    `text` is the unquoted characters of a "text" part, and the source of any other.
    """

    kind: PartKind
    text: str
    quoted: bool
    name: str | None = None  # the variable of a "parameter" part
    plain: bool = False  # `$NAME` or `${NAME}`, with no operator or subscript


@dataclass(slots=True, unsafe_hash=True)
class Word:
    text: str  # as written
    start: int
    end: int
    parts: tuple[Part, ...]
    value: str | None  # unquoted, where every part is text; wildcards and braces stay in it
    glob: bool = False  # holds an unquoted `*`, `?` or `[...]`
    braces: bool = False  # holds an unquoted `{a,b}` or `{1..3}`
    commands: tuple[int, ...] = ()  # indexes of the commands substituted into it, at any depth
    array: bool = False  # holds `=(...)`; its parts are the brackets and the elements, with spaces between
    # Behind `source_offset`. None where `value` is `text`.
    locate: Callable[[int], int | None] | None = field(default=None, compare=False, repr=False)


@dataclass(slots=True, unsafe_hash=True)
class Assignment:
    name: str
    value: Word
    partial: bool = False  # `x+=`, `x[i]=` or `x=(...)`: afterwards `$x` need not be `value`


@dataclass(slots=True, unsafe_hash=True)
class Redirection:
    operator: str  # `>`, `>>`, `>|`, `<`, `<>`, `&>`, `&>>`, `>&`, `<&`, `<<`, `<<-` or `<<<`
    fd: str  # as written before the operator; "" for the default
    target: Word  # for a heredoc, its body


@dataclass(slots=True, unsafe_hash=True)
class Command:
    """A simple command.

    One with no words stands for bare assignments, or for the redirections of a compound command.
    """

    text: str
    start: int
    end: int
    words: tuple[Word, ...]
    assignments: tuple[Assignment, ...] = ()
    redirections: tuple[Redirection, ...] = ()
    piped_from: tuple[int, ...] = ()  # indexes of the commands just upstream of its standard input
    background: bool = False  # under `&` or `coproc`
    repeats: bool = False  # in a loop or a function, so it may run many times
    subshell: tuple[int, ...] = ()  # ids of the subshells around it, outermost first; `cd` ends with one
    conditional: bool = False  # may be skipped: in a branch, loop or function, or right of `&&` or `||`


@dataclass(frozen=True, slots=True)
class Script:
    """Every simple command of a line, nested ones too, in order of their start."""

    commands: tuple[Command, ...]
    functions: frozenset[str] = frozenset()  # names that the line defines
    assigned: frozenset[str] = frozenset()  # names set by `for`, `select`, `${x:=}`, `{fd}>` or arithmetic
    parameters: frozenset[str] = frozenset()  # names that the line expands, anywhere
    loops: tuple[tuple[str, tuple[Word, ...]], ...] = ()  # each `for NAME in WORDS`
    evaluated: tuple[Word, ...] = ()  # text outside any command's words that bash evaluates as arithmetic
    operands: tuple[Word, ...] = ()  # more text that can become a value: in `${x:-...}`, or left of `=~`
    bash_only: bool = False  # a POSIX `sh` could find other commands in it, as in `((a))` or `[[ a || b ]]`


class ParseError(Exception):
    """The text is not bash that we can read, or is past a limit."""

    def __init__(self, message: str, offset: int = 0, *, incomplete: bool = False, limit: bool = False):
        super().__init__(message)
        self.offset = offset
        self.incomplete = incomplete  # an interactive bash would ask for another line
        self.limit = limit  # too long or too deeply nested
