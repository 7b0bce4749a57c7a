"""How pieces look in prompt_toolkit. Each verdict also has a mark that is no colour."""

from collections.abc import Iterable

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


def formatted(rows: Iterable[list[Piece]]) -> StyleAndTextTuples:
    """Never markup: a text that holds `<b>` or an escape is shown as it is."""
    pieces: StyleAndTextTuples = []
    for row in rows:
        pieces += [*((f"class:{style}" if style else "", text) for style, text in row), ("", "\n")]
    return pieces[:-1]
