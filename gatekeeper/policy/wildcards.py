"""Matching with `*` alone, in linear time."""

# A rule's unquoted `*`, kept apart from a quoted one.
WILD = "\x01"
# Stands in a command's word for text that is known only at run time. No argument can hold a NUL.
UNKNOWN = "\0"


def fits(pattern: str, text: str) -> bool:
    """Whether `text` matches. The leftmost place for each chunk is always best, so nothing backtracks."""
    if WILD not in pattern:
        return pattern == text
    head, *middle, tail = pattern.split(WILD)
    at, end = len(head), len(text) - len(tail)
    if at > end or not text.startswith(head) or not text.endswith(tail):
        return False
    for chunk in middle:
        at = text.find(chunk, at, end)
        if at < 0:
            return False
        at += len(chunk)
    return True


def could_fit(pattern: str, text: str) -> bool:
    """Whether some value of the unknown parts of `text` might match, judging by both ends."""
    if UNKNOWN not in text:
        return fits(pattern, text)
    ours, theirs = pattern.split(WILD), text.split(UNKNOWN)
    heads = theirs[0].startswith(ours[0]) if len(ours) > 1 else False
    tails = theirs[-1].endswith(ours[-1]) if len(ours) > 1 else False
    return (heads or ours[0].startswith(theirs[0])) and (tails or ours[-1].endswith(theirs[-1]))


def glob_to_wild(glob: str) -> str:
    """A pattern that matches at least all that the shell's `glob` does."""
    first, last = glob.find("["), glob.rfind("]")
    if 0 <= first < last:
        glob = glob[:first] + WILD + glob[last + 1 :]
    return glob.replace("*", WILD).replace("?", WILD)
