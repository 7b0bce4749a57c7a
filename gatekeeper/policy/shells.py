"""How a shell reads its own arguments, which is unlike any other program."""

from typing import NamedTuple

from gatekeeper.policy.calls import Call
from gatekeeper.policy.options import by_name
from gatekeeper.policy.paths import descriptor_named


class Invocation(NamedTuple):
    operand: int  # the index of its first word that is no option; past the end if there is none
    has_text: bool  # that word is its script, not the name of one
    reads_input: bool
    idle: bool  # it runs nothing
    startup: list[int]  # the indexes of files that it runs first
    interactive: bool


def is_shell(name: str) -> bool:
    return name in by_name("commands", "shells")


def invocation(call: Call) -> Invocation:
    entry, texts = by_name("commands", "shells")[call.name], call.texts
    letters: set[str] = set()  # with their signs
    named: set[str] = set()
    startup: list[int] = []
    at = 1
    while at < len(texts) and texts[at].startswith(("-", "+")):
        word = texts[at]
        at += 1
        if word in ("-", "--"):
            break
        if (name := word.lstrip("-")) in entry["startup"]:
            startup += [at] if at < len(texts) else []
            at += 1
        elif word.startswith("--") or name in entry["long"]:
            named.add(name)
        else:
            letters.update(word)
            # Each takes a word, wherever it stands in the cluster.
            at += sum(map(word.count, entry["valued"]))
    has_text = "c" in letters
    reads_input = "s" in letters or (at >= len(texts) and not has_text)
    idle = ("n" in letters and "+" not in letters) or not named.isdisjoint(entry["idle"])
    return Invocation(at, has_text and at < len(texts), reads_input, idle, startup, "i" in letters)


def invocation_doubt(call: Call) -> str:
    """Why its arguments do not show all that a shell runs, or ""."""
    started = invocation(call)
    if any(descriptor_named(call.texts[at]) is not None for at in started.startup):
        return f"the line feeds `{call.name}` its startup file"
    if started.has_text:
        return f"with -s `{call.name}` may also run its input" if started.reads_input else ""
    for arg in call.args[1 : started.operand + 1]:
        if not arg.literal and any(value.startswith("-") for value in arg.values):
            return f"the options of `{call.name}` are not literal"
    return ""
