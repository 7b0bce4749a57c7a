"""A tool call in the one shape that the hook judges, and the hook's answer to it."""

import fnmatch
import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from gatekeeper.data import table
from gatekeeper.errors import UsageError
from gatekeeper.policy.model import Verdict

Use = Literal["read", "search", "write"]
_USES: tuple[Use, ...] = ("read", "search", "write")
_PATCHED_FILE = re.compile(r"^[^\S\n]*\*\*\* (?:(?:Add|Update|Delete) File|Move to):(.*)$", re.MULTILINE)
_LINK = re.compile(r"\b(?:https?|file):[^\s<>\"'`]+", re.IGNORECASE)
_AFTERWARDS = re.compile(r"Post|After|Session|User|Stop|Subagent|Notification|PreComp|PermissionRequest")


@dataclass(frozen=True)
class Answer:
    verdict: Verdict | None = None  # None leaves the call to the agent's own permissions
    reason: str = ""
    command: str | None = None  # runs in place of the line


@dataclass(frozen=True)
class ToolCall:
    agent: str
    payload: Mapping[str, Any]
    tool: str
    arguments: Mapping[str, Any]
    session: str
    cwd: str
    line: str | None = None
    background: bool = False
    unconfined: bool = False
    paths: tuple[tuple[Use, str], ...] = ()  # as the model wrote them
    urls: tuple[str, ...] = ()

    def with_command(self, command: str) -> dict[str, Any]:
        """All the arguments, since an agent takes a rewrite in place of them."""
        return {**self.arguments, "command": command}


def read_payload(data: bytes) -> dict[str, Any]:
    try:
        payload = json.loads(data.decode("utf-8-sig", "surrogateescape"))
    except (ValueError, RecursionError) as error:
        raise _bad(f"it is not JSON ({error})") from None
    if not isinstance(payload, dict):
        raise _bad("it is not a JSON object")
    return payload


def sender(registered: str, payload: Mapping[str, Any]) -> str:
    """Other agents run the hooks in Claude Code's settings too, and do not share its protocol."""
    if registered != "claude":
        return registered
    if payload.get("hook_event_name") == "BeforeTool":
        return "gemini"
    if "toolName" in payload or ("timestamp" in payload and "tool_use_id" not in payload):
        return "copilot"
    return "codex" if "turn_id" in payload and "prompt_id" not in payload else "claude"


def tool_call(agent: str, payload: Mapping[str, Any], cwd: str) -> ToolCall | None:
    """None for an event or a tool that is none of our business. Raises UsageError."""
    if "toolResult" in payload or _AFTERWARDS.match(str(payload.get("hook_event_name"))):
        return None
    tool = payload.get("tool_name", payload.get("toolName"))
    if not isinstance(tool, str) or not tool:
        raise _bad("it names no tool")
    arguments = _arguments(payload.get("tool_input", payload.get("toolArgs", {})))
    entry = _entry(agent, tool, arguments)
    if entry is None:
        return None
    if "refuse" in entry:
        raise UsageError(f"{tool}: {entry['refuse']}")
    cwd = payload.get("cwd") or cwd
    if not isinstance(cwd, str) or not os.path.isabs(cwd) or "\0" in cwd:
        raise _bad("its `cwd` is not an absolute path")
    cwd = os.path.normpath(os.path.join(cwd, *_texts(arguments, [entry.get("folder", "")])))
    line = arguments.get(entry.get("shell"))
    if line is not None and not isinstance(line, str):
        raise _bad(f"the command of {tool} is not a string")
    paths = [(use, path) for use in _USES for path in _texts(arguments, entry.get(use, ()))]
    patches = list(_texts(arguments, entry.get("patch", ())))
    paths += [("write", name.strip()) for patch in patches for name in _PATCHED_FILE.findall(patch)]
    paths += [("search", cwd)] if "search" in entry and not paths else []
    urls = [*_texts(arguments, entry.get("fetch", ())), *_links(arguments, entry.get("links", ()))]
    if line is None and not paths and not urls and not entry.get("optional"):
        raise _bad(f"the call of {tool} names no command, file or URL")
    background = entry.get("background", {})
    return ToolCall(
        agent,
        payload,
        tool,
        arguments,
        str(payload.get("session_id") or payload.get("sessionId") or ""),
        cwd,
        line,
        background is True or any(arguments.get(key) in values for key, values in background.items()),
        arguments.get(entry.get("unconfined")) in (True, "true"),
        tuple(dict.fromkeys(paths)),
        tuple(dict.fromkeys(urls)),
    )


def _entry(agent: str, tool: str, arguments: Mapping[str, Any]) -> Any:
    known = table("agents")[agent]
    if tool in known["tools"]:
        return known["tools"][tool]
    foreign = any(fnmatch.fnmatchcase(tool, pattern) for pattern in known["foreign"])
    return {"shell": "command"} if "command" in arguments and not foreign else None


def _arguments(given: Any) -> dict[Any, Any]:
    if isinstance(given, str):  # Copilot sends some as JSON text, and a patch as it is
        try:
            given = json.loads(given)
        except (ValueError, RecursionError):
            return {"input": given}
    if not isinstance(given, dict | None):
        raise _bad("the tool's arguments are not an object")
    return given or {}


def _texts(arguments: Mapping[str, Any], keys: Any) -> Iterator[str]:
    for key in keys:
        value = arguments.get(key)
        value = value.get("url") if isinstance(value, dict) and "url" in value else value
        for text in value if isinstance(value, list) else [] if value is None else [value]:
            if not isinstance(text, str):
                raise _bad(f"`{key}` is not text")
            yield from [text] if text else []


def _links(arguments: Mapping[str, Any], keys: Any) -> Iterator[str]:
    for prose in _texts(arguments, keys):
        yield from (link.rstrip(".,;:!?)") for link in _LINK.findall(prose))


def _bad(cause: str) -> UsageError:
    return UsageError(f"the hook cannot read this call: {cause}. Have the user run `gatekeeper doctor`.")
