"""The inside of `${...}`: a variable, then perhaps a subscript, an operator and its operand."""

import re

from gatekeeper.shell.draft import Draft
from gatekeeper.shell.expansions import Context, ExpansionReader
from gatekeeper.shell.model import Part, Word
from gatekeeper.shell.source import JOIN, NAME, joined

_BRACED = re.compile(
    rf"{JOIN}(?:([!#]){JOIN}(?=[A-Za-z0-9_@*]|[#?!-]{JOIN}\}}))?"
    rf"({NAME}|[0-9](?:{JOIN}[0-9])*|[@*#?!-]|\$(?!{JOIN}[({{\['\"]))?{JOIN}"
)
_OPERATOR = re.compile(rf"{JOIN}(:{JOIN}[-=?+]|@{JOIN}P|[-=?+:#%/^,~}}]|[@*]{JOIN}\}})?")
_ALL = ("@", "*")


class ParameterReader(ExpansionReader):
    def parameter(self, draft: Draft, context: Context, start: int) -> tuple[str | None, bool]:
        head = self.take(_BRACED)
        prefix, name = head[1], joined(head[2]) if head[2] else None
        if name is not None:
            self.reading.parameters.append(name)
        elif self.text.startswith((" ", "\t", "\n", "|"), self.pos):
            raise self.error("`${ command; }` is not supported; use `$(command)`", start)
        subscript = self._index(draft, start) if self.text.startswith("[", self.pos) else None
        bare_name = name is not None and not prefix and subscript is None
        operator = joined(self.take(_OPERATOR)[1] or "")
        if operator == ":":
            self.evaluate(self.enclosed(draft, "}", start))
        elif not operator.endswith("}"):
            self._operand(draft, context, start, operator, simple=bare_name and name not in ("#", "?", "-"))
        if name is not None and operator.endswith("="):
            self.reading.assigned.append(name)
        lists_keys = operator == "}" and subscript is not None and subscript.text in _ALL
        indirect = prefix == "!" and not lists_keys and operator not in ("@}", "*}")
        if indirect or operator == "@P":  # bash evaluates the variable's value
            value = Draft([])
            value.part(Part("parameter", self.text[start : self.pos], True, name))
            self.reading.evaluated.append(self.finish(value, start, self.pos))
        return name, bare_name and operator == "}"

    def _index(self, draft: Draft, start: int) -> Word:
        self.pos += 1
        subscript = self.enclosed(draft, "]", start)
        if any(part.kind == "text" and "}" in part.text for part in subscript.parts):
            raise self.ambiguous("a `}` in a subscript", start)
        if subscript.text not in _ALL:
            self.evaluate(subscript)
        return subscript

    def _operand(self, draft: Draft, context: Context, start: int, operator: str, *, simple: bool) -> None:
        unquoted = context is Context.BARE
        quotes_hold = bool(operator) and (unquoted or operator in "#%/^,~")
        operand = self.enclosed(
            draft,
            "}",
            start,
            context if unquoted else Context.OPERAND,
            quotes_hold=quotes_hold,
            processes=unquoted or not operator.endswith(("-", "=", "+")) or context is Context.OPERAND,
            pattern=simple and operator in ("#", "%", "/", "^", ","),
        )
        if not quotes_hold and any(part.kind == "process" for part in operand.parts):
            raise self.ambiguous("this `<(`", start)
        self.reading.operands.append(operand)
