"""How pieces look in prompt_toolkit. Each verdict also has a mark that is no colour."""

import contextlib
from collections.abc import Iterable
from typing import Any

from prompt_toolkit.application import Application
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.styles import Style

from gatekeeper.repl.screen import STYLES, Piece

STYLE = Style.from_dict(
    {
        **{name: look for name, (look, _) in STYLES.items()},
        "allow-word": "ansigreen reverse",
        "ask-word": "ansiyellow reverse bold",
        "deny-word": "ansired reverse bold",
        "alert": "ansiyellow reverse bold",
        "auto-suggestion": "ansibrightblack italic",
    }
)


def redraw(app: Application[Any]) -> None:
    """From another thread. The library's `invalidate` fails there if the application is just ending."""
    if loop := app.loop:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(app.invalidate)


def formatted(rows: Iterable[list[Piece]]) -> StyleAndTextTuples:
    """Never markup: a text that holds `<b>` or an escape is shown as it is."""
    pieces: StyleAndTextTuples = []
    for row in rows:
        pieces += [*((f"class:{style}" if style else "", text) for style, text in row), ("", "\n")]
    return pieces[:-1]
