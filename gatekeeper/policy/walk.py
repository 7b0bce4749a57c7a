"""Turn a line into calls: follow its variables and folder, and look inside wrappers and quoted scripts."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from gatekeeper.data import table
from gatekeeper.policy.builtins import DECLARING, MOVING, Effects, builtin_roles, names_set
from gatekeeper.policy.calls import Call, Node, TooMuch
from gatekeeper.policy.expansion import ANY_WORDS, Arg, elements_of, expand, literal_args, values_of
from gatekeeper.policy.feeding import held_by, nodes_of, suppliers
from gatekeeper.policy.late import alias_doubts, late_doubt, mode_doubts
from gatekeeper.policy.model import Context
from gatekeeper.policy.options import by_name
from gatekeeper.policy.rules import REDIRECTION
from gatekeeper.policy.scripts import Text, fed_text, script_text, surely_defined
from gatekeeper.policy.state import ANYTHING, FOLDER, Scope, State, union
from gatekeeper.policy.variables import harmless_variable, steers
from gatekeeper.policy.wrappers import (
    Inner,
    Wrapping,
    code_of,
    is_shell,
    opens_shell,
    unwrap,
    with_placeholders,
)
from gatekeeper.shell import MAX_COMMANDS, parse
from gatekeeper.shell.model import Assignment, Command, ParseError, Script, Word

MAX_NESTING = 100  # wrappers and quoted scripts around one command
MAX_NESTED_TEXT = 2 << 20  # characters of quoted scripts in one line
MAX_ARGUMENTS = 1_100_000  # with each counted again for every wrapper
MAX_EXPANDED = 100_000  # words that braces and variables add to the line's own

_TOO_DEEP = f"the line nests more than {MAX_NESTING} wrappers or quoted scripts"
_NOT_BASH = "its text has syntax of bash, in which another shell may find other commands; use `bash -c`"
_WRITES = frozenset({">", ">>", ">|", "&>", "&>>", "<>", ">&"})
_BRANCH_START = re.compile(r"(?:\b(?:then|do|else)|[;{)]|^)$")
_DESCRIPTOR = re.compile(r"[0-9]*-?|/dev/fd/[0-9]+")


class _Frame(NamedTuple):
    """One script of the line, and where it stands."""

    text: str
    nodes: list[Node]
    owner: Call | None  # the call that runs it; None for the line itself
    locate: Callable[[int], int | None]  # an offset in `text` to one in the line
    functions: dict[str, int]  # where each function that is surely defined begins
    changing: frozenset[str]


class Walk:
    """The calls of one line, in the order of the source. Raises ParseError or TooMuch."""

    def __init__(self, line: str, context: Context) -> None:
        self.context = context
        self.scripts: list[Script] = []
        self._effects = Effects()
        self._nested_text = self._arguments = self._expanded = self._commands = 0
        self._origins: dict[str, list[Node]] = {}
        self._functions: set[str] = set()  # defined anywhere, surely or not
        self._steered = self._sourced = ""  # what may have happened before a loop comes round
        self.calls = self._script(line, parse(line), State(context), None, lambda offset: offset)
        assigned = self._effects.assigned
        self.variables = frozenset().union(*(script.parameters for script in self.scripts)) - assigned
        for call in self.calls:
            if call.repeats:
                call.steered, call.sourced = call.steered or self._steered, call.sourced or self._sourced
        alias_doubts(self.calls)
        mode_doubts(line, self.scripts, self.calls, assigned)
        if doubt := late_doubt(self.scripts, self.calls, assigned):
            doubt.end = len(line)
            self.calls.append(doubt)

    def _script(
        self, text: str, script: Script, top: State, owner: Call | None, locate: Callable[[int], int | None]
    ) -> list[Call]:
        self.scripts.append(script)
        commands = script.commands
        self._commands += len(commands)
        self._functions |= script.functions
        nodes = nodes_of(script, owner)
        frame = _Frame(text, nodes, owner, locate, surely_defined(text, script), _changing(script))
        deferring = bool(script.functions)  # some command runs later than it stands
        loops = sorted((loop for loop in script.loops if loop[1]), key=lambda loop: -loop[1][-1].end)
        for name in script.assigned:
            self._effects.assign(top, name, ANYTHING, None, False)
        untracked = script.assigned - {name for name, _ in loops}
        states: dict[tuple[int, ...], State] = {(): top}
        calls: list[list[Call]] = [[] for _ in commands]
        reached, previous = 0, None
        # A substitution runs before the command that holds it, and also ends before it.
        for index in sorted(range(len(commands)), key=lambda at: (commands[at].end, -commands[at].start)):
            command = commands[index]
            gap = text[reached : command.start]
            reached = max(reached, command.end)
            chain = _states(states, command.subshell)
            if "||" in gap and previous in MOVING and _first_word(command) in ("exit", "return"):
                chain[-1].unsure.pop((FOLDER, "chain"), None)
            for state in chain:
                if state.unsure:
                    state.cross(gap, command.conditional)
            while loops and loops[-1][1][-1].end <= command.start:
                name, words = loops.pop()
                values = _loop_values(self._expand(words, chain[-1]))
                for state in chain:
                    earlier = state.values.get(name, ANYTHING)
                    state.set(name, union(values, () if earlier == ANYTHING else earlier))
            state = chain[-1]
            if untracked:
                state.doubt(*(name for name in state.values if name in untracked))
            if command.repeats:
                state.doubt(*(name for name in state.values if name in frame.changing))
            scope: Scope | None = None
            if command.conditional:
                scope = "branch" if _BRANCH_START.search(gap.rstrip()[-6:]) else "chain"
            calls[index] = self._command(frame, frame.nodes[index], command, state, scope)
            first = _first_word(command)
            deferring |= first == "trap"
            if deferring or command.repeats:
                self._steered, self._sourced = self._steered or state.steered, self._sourced or state.sourced
            previous = None if command.conditional else first
        return [call for group in calls for call in group]

    def _expand(self, words: Iterable[Word], state: State) -> list[Arg]:
        args: list[Arg] = []
        for word in words:
            made = expand(word, state)
            args += made
            if len(made) > 1:
                self._expanded += len(made) - 1
                if self._expanded > MAX_EXPANDED:
                    raise TooMuch(f"braces and variables add more than {MAX_EXPANDED:,} words to the line")
        return args

    def _assign(
        self, frame: _Frame, call: Call, assignment: Assignment, state: State, scope: Scope | None
    ) -> None:
        name, word = assignment.name, assignment.value
        values = ANYTHING if assignment.partial else values_of(word, state)
        if word.array:
            whole = frame.text.endswith(name + "=", 0, word.start)
            values = union(() if whole else state.elements(name), elements_of(word, state))
        self._effects.assign(state, name, values, scope, call.repeats)
        if word.array and name in state.values:
            state.arrays = {**state.arrays, name: values}
        self._origins[name] = [frame.nodes[at] for at in word.commands]

    def _command(
        self, frame: _Frame, node: Node, command: Command, state: State, scope: Scope | None
    ) -> list[Call]:
        owner = frame.owner
        # Each level would copy all the words before the limit is met.
        if len(command.words) > MAX_NESTING and all(map(_wraps, command.words[: MAX_NESTING + 1])):
            raise TooMuch(_TOO_DEEP)
        args = self._expand(command.words, state)
        if command.words and (not args or args[0].word is not command.words[0]):
            # The program's word may expand to nothing, and the next must not pass for a literal program.
            args.insert(0, ANY_WORDS._replace(word=command.words[0]))
        call = Call(with_placeholders(args, owner.placeholders) if owner else args, state.get(FOLDER), node)
        if owner:
            _inherit(call, owner)
        call.text, node.functions = command.text, frame.functions
        call.repeats |= command.repeats
        call.background |= command.background
        call.steered = call.steered or state.steered
        call.sourced = state.sourced
        call.unpassed = call.unpassed or state.unpassed
        _place(call, frame, command.start, command.end)
        if command.redirections:
            self._redirect(call, command, state)
        if not command.words:
            for assignment in command.assignments:
                self._assign(frame, call, assignment, state, scope)
            call.role = "harmless"
            return [call] if command.assignments or call.inputs or call.outputs else []
        prefixed = state.copy() if command.assignments else state
        for assignment in command.assignments:
            self._prefix(call, prefixed, assignment.name, values_of(assignment.value, state))
        if call.name in ("eval", "source", "."):  # a POSIX shell keeps what is assigned before these
            state.steered = prefixed.steered
        return self._call(frame, call, state if call.name in builtin_roles() else prefixed, scope, True)

    def _redirect(self, call: Call, command: Command, state: State) -> None:
        inputs, outputs = [], []
        for redirection in command.redirections:
            operator, target = redirection.operator, redirection.target
            if operator not in _WRITES and operator != "<":
                continue
            for arg in with_placeholders(self._expand([target], state), call.placeholders):
                if operator in ("<", "<>"):
                    inputs.append(arg)
                if operator == "<" and not arg.text.startswith(("/dev/tcp/", "/dev/udp/")):
                    continue
                descriptor = _DESCRIPTOR.fullmatch(arg.text) and (
                    operator == ">&" or arg.text.startswith("/")
                )
                if not descriptor and arg.text not in table("commands")["harmless_files"]:
                    outputs.append(Call([*literal_args([REDIRECTION]), arg], call.folders))
        call.inputs, call.outputs = inputs, outputs

    def _prefix(self, call: Call, state: State, name: str, values: tuple[str, ...]) -> None:
        """A variable that is set for one command."""
        self._effects.assign(state, name, values, None, False)
        state.export(name)
        if steers(name, values):
            call.steered = call.steered or f"{name} is set on the line"
        if not harmless_variable(name):
            call.unpassed = call.unpassed or name

    def _call(
        self, frame: _Frame, call: Call, state: State, scope: Scope | None, in_shell: bool
    ) -> list[Call]:
        """`call` and all that it runs. With `in_shell`, its name may be that of a builtin."""
        self._arguments += len(call.args)
        if self._arguments > MAX_ARGUMENTS:
            raise TooMuch(f"the line has more than {MAX_ARGUMENTS:,} arguments")
        if call.depth > MAX_NESTING:
            raise TooMuch(_TOO_DEEP)
        call.node.calls.append(call)
        program, name = call.args[0], call.texts[0]
        codes = code_of(call)
        if codes:
            call.code = suppliers(call, [code.arg for code in codes], frame.nodes, self._origins)
        if not program.literal or program.glob or (program.word and program.word.braces):
            call.doubt, call.place = "the program's name is not literal", None
            return [call]
        if (name in self._functions or name in self.context.functions) and call.node.calls[0] is call:
            sure = name in self.context.functions or _is_defined(name, call)
            call.role, call.place = "function" if sure else "shell", None
            self._steered = self._steered or call.steered
            state.doubt(*(state.values if name in self.context.functions else state.volatile))
        elif name in builtin_roles() and (
            in_shell or name in ("echo", "printf", "test", "[", "true", "false")
        ):
            call.role, call.place = builtin_roles()[name], None
            self._effects.apply(call, state, scope)
            if name == "read":
                self._origins.update(dict.fromkeys(names_set(call), call.node.piped))
            elif self._origins and name in ("echo", "printf"):
                call.node.substituted += held_by(call.words, self._origins)
        elif name == "mkdir":
            self._effects.note_mkdir(call)

        calls = [call]
        wrapping = unwrap(call, state)
        if wrapping is not None:
            calls += self._wrapped(frame, call, wrapping, state, scope, in_shell)
        elif opens_shell(call):
            call.code = suppliers(call, [None], frame.nodes, self._origins)
        elif codes and (is_shell(call.name) or name in ("source", ".")):
            fed, call.doubt = fed_text(call, codes[0].arg, frame.nodes, frame.locate)
            for text in fed:
                self._make_wrapper(call, transparent=not call.doubt)
                shell = state if name in ("source", ".") else state.for_new_shell(call.name)
                calls += self._nested(call, text, shell)
        return calls

    def _make_wrapper(self, call: Call, *, transparent: bool) -> None:
        call.wraps = True
        if transparent and call.from_system and not (call.steered and call.role == "program"):
            call.role = "wrapper"

    def _wrapped(
        self, frame: _Frame, call: Call, wrapping: Wrapping, state: State, scope: Scope | None, in_shell: bool
    ) -> list[Call]:
        call.doubt = call.doubt or wrapping.doubt
        if wrapping.idle:
            return []
        self._make_wrapper(call, transparent=wrapping.transparent)
        call.covers = wrapping.covers
        calls = []
        for inner in wrapping.commands:
            stays = in_shell and call.texts[0] in ("command", "builtin")
            child_state = state if stays else state.copy()
            child = self._inner(frame, call, inner, child_state)
            calls += self._call(frame, child, child_state, scope, stays)
        if wrapping.script:
            text = script_text(wrapping.script, frame.locate, trap=call.name == "trap")
            call.node.scripts |= {id(arg.word) for arg in wrapping.script}
            if not text.literal:
                call.doubt = f"the text that `{call.name}` runs is not literal"
            if call.name == "eval":
                before = dict(state.values)
                calls += self._nested(call, text, state)
                if scope or not text.literal:
                    state.doubt(
                        *(n for n in state.values if state.values[n] != before.get(n) or not text.literal)
                    )
            elif call.name == "trap":
                later = state.copy()
                later.doubt(*(name for name in later.values if name in frame.changing))
                call.repeats = True
                calls += self._nested(call, text, later)
                state.steered = state.steered or later.steered
            else:
                shell = state.for_new_shell(call.name)
                for number, arg in enumerate(wrapping.parameters[:10] if "(" not in text.text else ()):
                    shell.set(str(number), ANYTHING if arg.splits else arg.values)
                calls += self._nested(call, text, shell)
        return calls

    def _inner(self, frame: _Frame, call: Call, inner: Inner, state: State) -> Call:
        placeholders = (inner.placeholder,) if inner.placeholder else ()
        args = with_placeholders(list(call.args[inner.start : inner.end]), placeholders)
        if inner.folder:
            joined = (os.path.join(old, new) for old in call.folders for new in inner.folder)
            state.set(FOLDER, tuple(joined))
        if inner.appended:
            args.append(ANY_WORDS._replace(values=inner.appended))
        child = Call(args, state.get(FOLDER), call.node)
        _inherit(child, call)
        if call.covers:  # npx tool@latest
            child.name = child.name.partition("@")[0] or child.name
        if call.name == "find":
            child.finder = call
        child.offset = inner.start
        child.placeholders += placeholders
        child.repeats |= inner.repeats
        child.sourced = call.sourced
        words = child.words
        call.node.scripts |= {id(word) for word in words}
        start, end = (words[0].start, words[-1].end) if words else (0, 0)
        child.text = frame.text[start:end]
        _place(child, frame, start, end)
        for arg in inner.assignments:
            self._prefix(
                child, state, arg.text.partition("=")[0], tuple(v.partition("=")[2] for v in arg.values)
            )
        return child

    def _nested(self, call: Call, text: Text, state: State) -> list[Call]:
        self._nested_text += len(text.text)
        if self._nested_text > MAX_NESTED_TEXT:
            raise TooMuch(f"the line's quoted scripts hold more than {MAX_NESTED_TEXT:,} characters")
        try:
            script = parse(text.text, room=MAX_COMMANDS - self._commands)
        except ParseError as error:
            if error.limit:
                raise
            call.doubt = call.doubt or f"the text that `{call.name}` runs cannot be parsed: {error}"
            return []
        if script.bash_only and state.posix:
            call.doubt = call.doubt or _NOT_BASH
        return self._script(text.text, script, state, call, text.locate)


def _is_defined(name: str, call: Call) -> bool:
    """Whether the function surely exists when `call` runs. `eval` and `trap` see those around them."""
    node = call.node
    if node.command is not None and node.functions.get(name, node.command.start) < node.command.start:
        return True
    return call.parent is not None and call.parent.name in ("eval", "trap") and _is_defined(name, call.parent)


def _states(states: dict[tuple[int, ...], State], subshell: tuple[int, ...]) -> list[State]:
    """The states from the script's own shell down to `subshell`, made as they are first needed."""
    chain = [states[()]]
    for depth in range(1, len(subshell) + 1):
        if subshell[:depth] not in states:
            states[subshell[:depth]] = chain[-1].copy()
        chain.append(states[subshell[:depth]])
    return chain


def _wraps(word: Word) -> bool:
    return word.value == "eval" or word.value in by_name("commands", "wrappers")


def _first_word(command: Command) -> str | None:
    return command.words[0].value if command.words else None


def _loop_values(args: list[Arg]) -> tuple[str, ...]:
    return union(*(arg.values for arg in args)) or ANYTHING


def _changing(script: Script) -> frozenset[str]:
    """What may differ by the time that a loop comes round, a function is called or a trap fires."""
    trap = any(_first_word(command) == "trap" for command in script.commands)
    if not trap and not any(command.repeats for command in script.commands):
        return frozenset()
    counts: Counter[str] = Counter()
    for command in script.commands:
        counts.update(assignment.name for assignment in command.assignments)
        first = _first_word(command)
        if first in MOVING and (trap or script.functions or (command.repeats and not command.subshell)):
            counts[FOLDER] += 2
        elif first in DECLARING or first in table("commands")["setters"]:
            call = Call(literal_args([word.value or word.text for word in command.words]), ())
            counts.update(text.partition("=")[0] for text in call.texts[1:] if "=" in text)
            counts.update(names_set(call))
    return frozenset(name for name, count in counts.items() if count > 1)


def _inherit(call: Call, parent: Call) -> None:
    call.parent, call.depth = parent, parent.depth + 1
    call.repeats, call.background = parent.repeats, parent.background
    call.placeholders, call.unpassed = parent.placeholders, parent.unpassed
    call.behind = parent.behind or (parent if parent.covers else None)
    call.steered, call.finder = parent.steered, parent.finder
    if not parent.from_system:
        call.steered = call.steered or f"{parent.texts[0]} is not the system's wrapper"


def _place(call: Call, frame: _Frame, start: int, end: int) -> None:
    first, last = frame.locate(start), frame.locate(end - 1)
    if first is not None and last is not None:
        call.start, call.end = first, last + 1
    elif frame.owner is not None:
        call.start, call.end = frame.owner.start, frame.owner.end
    if call.args and call.args[0].word is not None:
        call.place = frame.locate(call.args[0].word.start)
