"""Bash text to simple commands. Pure and thread-safe; `prepare` is the one effect."""

import re

from gatekeeper.shell.draft import Draft
from gatekeeper.shell.escapes import prompt_edits
from gatekeeper.shell.expansions import PROCESS, Context
from gatekeeper.shell.model import Assignment, Command, ParseError, Part, Redirection, Script, Word
from gatekeeper.shell.source import MAX_COMMANDS, MAX_DEPTH, MAX_LENGTH, Reading, Source
from gatekeeper.shell.tables import prepare
from gatekeeper.shell.tokens import Lexer
from gatekeeper.shell.tree import Group, flatten

__all__ = [
    "MAX_COMMANDS",
    "MAX_DEPTH",
    "MAX_LENGTH",
    "Assignment",
    "Command",
    "ParseError",
    "Part",
    "Redirection",
    "Script",
    "Word",
    "late_commands",
    "parse",
    "prepare",
    "source_offset",
    "split_words",
]

_SPACES = re.compile(r"(?:[ \t]|\\\n)*")
_ARRAY = re.compile(r"(?:\w+\+?=)?(?=\()")


def parse(text: str, *, interactive: bool = False, room: int = MAX_COMMANDS) -> Script:
    """List every simple command of `text`, or raise ParseError.

    `bash -c` accepts an unterminated heredoc and a final backslash; if `interactive`, they are incomplete.
    `room` is how many commands it may hold, where it is part of a longer line.
    """
    reading = Reading(text, room)
    try:
        return flatten(Lexer(Source(text), reading, interactive=interactive).commands(), reading)
    except ParseError as error:
        if interactive and text[error.offset :] in ("\\", "") and text.endswith(("\\", "\\\n")):
            error.incomplete = True  # what is missing may be on the next line
        raise
    except RecursionError:
        raise _out_of_stack() from None


def split_words(text: str) -> tuple[Word, ...]:
    """Return the words of a rule's pattern. `#` begins no comment here, and an operator is an error."""
    lexer = Lexer(Source(text), Reading(text))
    words = []
    try:
        while (gap := _SPACES.match(text, lexer.pos)) and gap.end() < len(text):
            lexer.pos = gap.end()
            if not lexer.at_word():
                raise ParseError(f"{text[lexer.pos]!r} is a shell operator; quote it", lexer.pos)
            words.append(lexer.word([]))
    except RecursionError:
        raise _out_of_stack() from None
    return tuple(words)


def source_offset(word: Word, index: int) -> int | None:
    """Return where `word.value[index]` stands in the parsed text, or None if it is not written as itself."""
    if word.value is None or not 0 <= index < len(word.value):
        return None
    offset = word.locate(index) if word.locate else word.start + index
    return offset if offset is not None and word.text[offset - word.start] == word.value[index] else None


def late_commands(text: str) -> Script:
    """List what bash may run if it evaluates `text` as arithmetic, a subscript, an array or a prompt.

    The caller cannot know which of these it will be, so each reading counts. Raises ParseError.
    """
    reading = Reading(text)
    line = Source(text)
    sources = [line.excerpt(0, len(text))]
    if edits := prompt_edits(text):
        sources.append(line.excerpt(0, len(text), edits))
    draft = Draft([])
    try:
        for source in sources:
            if "$\\\n" in source.text:
                raise ParseError("bash reads a line continuation after `$` in more than one way; remove it")
            Lexer(source, reading).double_quotes(draft, Context.HEREDOC, to_end=True)
        if array := _ARRAY.match(text):
            lexer = Lexer(line, reading)
            lexer.pos = array.end()
            if PROCESS.search(text):  # all else that an array runs was found above
                lexer.array(draft)
        return flatten(Group([*draft.substitutions]), reading)
    except RecursionError:
        raise _out_of_stack() from None


def _out_of_stack() -> ParseError:
    return ParseError("the line nests too deeply; split it into steps", limit=True)
