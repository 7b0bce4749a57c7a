"""Shell text that a line hands to a shell, and the functions that a line defines."""

import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate, islice
from typing import NamedTuple

from gatekeeper.policy.calls import Call, Node
from gatekeeper.policy.expansion import Arg
from gatekeeper.policy.wildcards import UNKNOWN
from gatekeeper.shell import parse, source_offset
from gatekeeper.shell.model import Command, ParseError, Script, Word

Locate = Callable[[int], int | None]

_DEFINITION = re.compile(
    r"(?<![^\s;])(?:function[ \t]+([\w.:-]+)(?:[ \t]*\(\))?|([\w.:-]+)[ \t]*\([ \t]*\))\s*(\{|\((?!\())"
)
_MAX_DEFINITIONS = 64
_MAX_REPARSED = 1 << 16  # characters


class Text(NamedTuple):
    text: str
    literal: bool
    locate: Locate = lambda offset: None  # to an offset in the line, where a word can be put before it


def script_text(args: Sequence[Arg], outer: Locate, *, trap: bool = False) -> Text:
    """The text that `eval`, `trap` or `sh -c` makes of its arguments."""
    if trap and UNKNOWN not in args[0].text and not args[0].literal:  # trap "rm -rf $scratch" EXIT
        return Text(args[0].text, True)
    # Text with only a placeholder of find or xargs in it is still spelt out on the line.
    spelt = [arg.text if arg.literal else arg.word.value if arg.word else None for arg in args]
    if None in spelt or any(arg.glob for arg in args):
        return Text(" ".join(_as_written(arg.word) if arg.word else "$_" for arg in args), False)
    texts = [text or "" for text in spelt]
    starts = [0, *accumulate(len(text) + 1 for text in texts)]

    def locate(offset: int) -> int | None:
        at = min(bisect_right(starts, offset), len(args)) - 1
        word, index = args[at].word, offset - starts[at]
        if word is None or word.value != texts[at]:
            return None
        # Unquoted, the spaces of an inserted word would cut `sh -c` text in two.
        inside = source_offset(word, index) if len(args) > 1 or _is_quoted(word, index) else None
        return None if inside is None else outer(inside)

    return Text(" ".join(texts), True, locate)


def _is_quoted(word: Word, index: int) -> bool:
    for part in word.parts:
        if index < len(part.text):
            return part.quoted and ("'" in word.text or '"' in word.text)
        index -= len(part.text)
    return False


def _as_written(word: Word) -> str:
    """Text with its variables left in, so that deny rules see as much of it as can be seen."""
    return "".join(part.text if part.kind in ("text", "tilde") or part.plain else "$_" for part in word.parts)


def fed_text(call: Call, file: Arg | None, nodes: Sequence[Node], outer: Locate) -> tuple[list[Text], str]:
    """The text that a shell reads from `file`, or from standard input, and why it is unclear if it is."""
    unclear = f"the text that is fed to `{call.name}` is not literal"
    if file is not None:
        if file.word is None or not any(part.kind == "process" for part in file.word.parts):
            return [], unclear * bool(re.fullmatch(r"/(?:dev|proc/self)/fd/[0-9]+", file.text))
        texts = _written([nodes[at] for at in file.word.commands])
    else:
        call.takes_input = True
        texts = _input_of(call.node, outer)
    if texts is None:
        return [], unclear
    return texts, "" if all(text.literal for text in texts) else unclear


def _input_of(node: Node, outer: Locate = lambda offset: None, depth: int = 0) -> list[Text] | None:
    """What a command reads. Empty for a file or a terminal, and None for what some program prints."""
    redirections = node.command.redirections if node.command else ()
    for redirection in reversed(redirections):
        word = redirection.target
        if redirection.operator[0] != "<" or redirection.fd.strip("0"):
            continue
        if redirection.operator == "<<<":
            return [script_text([Arg(word.value or "", (), word.value is not None, word=word)], outer)]
        if redirection.operator.startswith("<<"):
            if word.value is None:
                return [Text(_as_written(word), False)]
            return [Text(word.value, True, _locate_in(word, outer))]
        if redirection.operator == "<&":
            return None
        if not word.commands:
            return []
    return _written(node.piped, depth)


def _locate_in(word: Word, outer: Locate) -> Locate:
    return lambda index: None if (at := source_offset(word, index)) is None else outer(at)


def _written(writers: Sequence[Node], depth: int = 0) -> list[Text] | None:
    if not writers:
        return []
    # The output of several commands may join into one word.
    if len(writers) > 1 or depth > 8 or writers[0].command is None:
        return None
    words = writers[0].command.words
    values = [word.value for word in words]
    if values in ([], ["cat"], ["cat", "-"]):
        return _input_of(writers[0], depth=depth + 1)
    if values[0] == "cat" and not any(word.commands or word.text[0] == "-" for word in words[1:]):
        return []  # as `sh FILE`
    if values[0] not in ("echo", "printf"):
        return None
    texts = [_as_written(word) for word in words[1:]]
    literal = all(word.value is not None and not word.glob and not word.braces for word in words)
    if values[0] == "echo":
        while texts and re.fullmatch(r"-[neE]+", texts[0]):
            texts.pop(0)
        text = " ".join(texts)
        return [Text(text.replace("\\n", "\n"), literal and "\\" not in text)]
    if texts[:1] in (["%s\\n"], ["%s\n"], ["%s"]):
        return [Text(("" if texts[0] == "%s" else "\n").join(texts[1:]), literal)]
    text = " ".join(texts).replace("\\n", "\n")
    return [Text(text, literal and len(texts) == 1 and not re.search(r"[%\\]", text))]


def surely_defined(text: str, script: Script) -> dict[str, int]:
    """Where each function is defined that certainly exists from there on.

    After `false && curl() { :; }`, or the same in a subshell, `curl` is still the program.
    """
    sure: dict[str, int] = {}
    if not script.functions or any(c.words and c.words[0].value == "unset" for c in script.commands):
        return sure
    definitions = (each for each in _DEFINITION.finditer(text) if (each[1] or each[2]) in script.functions)
    budget = _MAX_REPARSED
    for found in islice(definitions, _MAX_DEFINITIONS):
        if budget < 0:
            break
        budget -= len(text) + found.start()
        # The parser tells where commands stand, not definitions: so put one before it and one inside.
        before = _probe(text[: found.start()], "")
        inside = _probe(text[: found.end()] + " ", ";" + text[found.end() :])
        if before and inside and not before.conditional and len(inside.subshell) == (found[3] == "("):
            sure.setdefault(found[1] or found[2], found.start())
    return sure


def is_defined(name: str, call: Call) -> bool:
    """Whether the function surely exists when `call` runs. `eval` and `trap` see those around them."""
    node = call.node
    if node.command is not None and node.functions.get(name, node.command.start) < node.command.start:
        return True
    return call.parent is not None and call.parent.name in ("eval", "trap") and is_defined(name, call.parent)


def _probe(before: str, after: str) -> Command | None:
    """A command put between two texts, or None where it would not be one."""
    try:
        commands = parse(f"{before}:{after}").commands
    except ParseError:
        return None
    return next((command for command in commands if command.start == len(before)), None)
