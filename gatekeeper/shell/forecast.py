"""A rough count of commands and depth, so that a dense line past a limit is refused without reading it all.

It errs low. The scan keeps the exact count.
"""

import re
from typing import NamedTuple

_DATA = re.compile(
    r"""<<-?[ \t]*["'\\]?([\w.-]+).*+(?:\n(?!\t*\1$).*+)*+"""  # a heredoc
    r"""|'[^']*+'|"(?:[^"\\]++|\\[\s\S])*+"|\\[\s\S]"""  # quoting
    r"|#(?<!\S#).*|=\([^)]*+|[<>]&|&>",  # a comment, an array, a redirection
    re.MULTILINE,
)
_COMMAND_START = re.compile(r"[;&|\n(](?=[ \t]*+(?!(?:fi|done|esac)\b)[^\s;&|(){}])")
# A reserved word opens only where a command may begin: `echo do it` opens nothing.
_MARK = re.compile(r"\(\(?|[;&|\n](?:[ \t]*+(?:then|\{|if|do)(?=\s))+|\)|\}|fi\b|done\b")
_OPENER = re.compile(r"\(+|\{|if|do\b")


class Forecast(NamedTuple):
    commands: int
    depth: int  # the most constructs that open with none closing between


def forecast(text: str) -> Forecast:
    code = _DATA.sub("_", text)
    marks = _MARK.findall(code) if _OPENER.search(code) else []
    levels = {mark: "+" * len(_OPENER.findall(mark)) or " " * ("then" not in mark) for mark in set(marks)}
    runs = "".join(map(levels.__getitem__, marks)).split()
    return Forecast(len(_COMMAND_START.findall(code)), max(map(len, runs), default=0))
