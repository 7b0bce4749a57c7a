"""Git's transport, which alone may reach the remote with the user's credentials.

Git and its hooks stay in the base sandbox. There the stub stands in for ssh and for
`git-remote-http`, and what it asks for runs in a sandbox of its own if it is one of the
repository's remotes. A password goes from the user's own helper straight to that transport, which
therefore reads no config but a copy of the settings that were checked.
"""

import contextlib
import netrc
import os
import shlex
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType

from gatekeeper.data import table
from gatekeeper.files import within, within_any
from gatekeeper.network.hosts import PRIVATE, normalise_pattern
from gatekeeper.network.remotes import Endpoint
from gatekeeper.plants import sandbox_made_remotes
from gatekeeper.policy.model import Profile
from gatekeeper.running import broker
from gatekeeper.running.broker import Call
from gatekeeper.running.grants import trusted_path
from gatekeeper.running.remotes import Settings, as_file, as_variables, endpoints, is_about, trusted_settings
from gatekeeper.running.sandboxes import PROXY_COMMAND, Sandboxes
from gatekeeper.sandbox import known
from gatekeeper.sandbox.layout import OURS

SSH = f"{OURS}/ssh"
CREDENTIAL_HELPER = f"{OURS}/credential"

_HTTP_VARIABLES = {
    # The user's and the system's settings are in the copy.
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    **as_variables(
        [
            ("core.hooksPath", os.devnull),
            # Else git would run in each repository that `objects/info/alternates` names, under its config.
            ("core.alternateRefsCommand", "true"),
            ("credential.helper", ""),
            ("credential.helper", CREDENTIAL_HELPER),
        ]
    ),
}


@dataclass(frozen=True)
class Errand:
    """One run of a transport program."""

    argv: Sequence[str]
    profile: Profile
    environ: Mapping[str, str] = field(default_factory=dict)
    forbidden: Sequence[str] = ()
    credential: Callable[[str], bytes] | None = None
    files: Mapping[str, bytes] = field(default_factory=dict)  # shown in its sandbox, at these paths


class Transport:
    environment = MappingProxyType({"GIT_SSH_COMMAND": SSH, "GIT_SSH_VARIANT": "ssh"})

    def __init__(self, sandboxes: Sandboxes) -> None:
        self._sandboxes, self._scene = sandboxes, sandboxes.scene
        self._git = sandboxes.program("git")
        folder = self._on_host([self._git or "git", "--exec-path"]).strip()
        helper = os.path.realpath(f"{folder}/git-remote-http")
        self._helpers = (
            {os.path.realpath(f"{folder}/git-remote-http{s}") for s in ("", "s")} if folder else set()
        )
        self._helper = helper

    def files(self, channel: int) -> dict[str, bytes]:
        """What stands in for the transports in the base sandbox."""
        helpers = filter(os.path.isfile, self._helpers)
        return {
            SSH: broker.stub_script(channel, "ssh", "ssh"),
            **dict.fromkeys(helpers, broker.stub_script(channel, "http", "git-remote-http")),
        }

    def errand(self, call: Call, base: Profile, direction: str | None, approved: bool) -> Errand:
        """The granted transport, or else the same program with no more than the base sandbox has."""
        remotes = self._remotes(call, approved) if direction else None
        if call.what == "ssh":
            plain = Errand(["ssh", "-o", PROXY_COMMAND, *call.argv[1:]], base, call.environ)
            return (remotes and direction and self._ssh(call, remotes, base, direction)) or plain
        plain = Errand([self._helper, *call.argv[1:]], base, call.environ)
        return (remotes and self._http(call, remotes, base, direction == "push")) or plain

    def _on_host(self, argv: Sequence[str], cwd: str = "/", given: str = "", **variables: str) -> str:
        """The output of one of the user's own programs, or "" if it fails."""
        environ = {k: v for k, v in self._scene.environ.items() if k not in ("GIT_DIR", "GIT_WORK_TREE")}
        environ["PATH"] = ":".join(trusted_path(environ, self._sandboxes.plantable)) or "/usr/bin:/bin"
        with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
            done = subprocess.run(
                argv,
                cwd=cwd,
                env={**environ, "GIT_TERMINAL_PROMPT": "0", **variables},
                input=os.fsencode(given),
                capture_output=True,
                timeout=60,
                check=True,
                start_new_session=True,
            )
            return os.fsdecode(done.stdout)
        return ""

    def _remotes(self, call: Call, approved: bool) -> "_Remotes | None":
        """Those of the caller's repository, if it is the project's and no command can write its config."""
        if self._git is None:
            return None
        claimed = {"GIT_DIR": call.environ["GIT_DIR"]} if "GIT_DIR" in call.environ else {}
        asked = [self._git, "rev-parse", "--path-format=absolute", "--git-dir", "--git-common-dir"]
        folders = self._on_host(asked, call.cwd, "", **claimed).split("\n")[:-1]
        if len(folders) != 2 or not self._trusted(folders[1] + "/config"):
            return None
        own, common = map(os.path.realpath, folders)
        if not within_any(common, (self._scene.places.workspace, *self._sandboxes.guard.writable)):
            return None  # another project's
        if not within(own, common):
            return None  # neither the repository nor one of its worktrees
        asked = [self._git, "config", "-z", "--show-origin", "--list"]
        listing = self._on_host(asked, GIT_DIR=own, GIT_COMMON_DIR=common)
        # From here on nothing of ours reads the repository, where a command can still add files.
        settings = trusted_settings(listing, self._trusted)
        # A remote that a command added is one that a command chose, so a person must have seen the line.
        made = frozenset() if approved else sandbox_made_remotes(self._scene.places)
        return _Remotes(own, common, settings, endpoints(settings, made))

    def _trusted(self, path: str) -> bool:
        """Neither the file, nor a link or a folder on the way to it, can have been put there by a command."""
        plantable = self._sandboxes.plantable
        spellings = (os.path.normpath(path), os.path.realpath(path))
        return os.path.isabs(path) and not any(map(plantable, spellings))

    def _http(self, call: Call, remotes: "_Remotes", base: Profile, pushing: bool) -> Errand | None:
        url = call.argv[-1]
        endpoint = remotes.endpoints.get(url)
        if len(call.argv) != 3 or endpoint is None or not endpoint.scheme.startswith("http"):
            return None
        environ = {"GIT_DIR": remotes.git_dir, "GIT_COMMON_DIR": remotes.common, **_HTTP_VARIABLES}
        config = os.path.realpath(remotes.common + "/config")
        name = call.argv[1] if call.argv[1].replace("-", "").replace("_", "").isalnum() else url
        return Errand(
            [self._git or "git", f"remote-{endpoint.scheme}", name.lstrip("-"), url],
            replace(base, hosts=(*base.hosts, _grant(endpoint))),
            environ,
            forbidden=() if pushing else table("grants")["http"]["senders"],
            credential=lambda question: self._credential(question, url, endpoint, remotes),
            files={config: os.fsencode(as_file(remotes.settings))},
        )

    def _credential(self, question: str, url: str, endpoint: Endpoint, remotes: "_Remotes") -> bytes:
        if not is_about(question, endpoint):  # a redirect has led git elsewhere
            return b""
        asked = [self._git or "git", "credential", "fill"]
        own = [
            ("credential.helper", ""),
            *(pair for pair in remotes.settings if pair[0].startswith("credential.")),
        ]
        rows = self._on_host(asked, "/", f"url={url}\n\n", **as_variables(own)).splitlines(keepends=True)
        answer = "".join(row for row in rows if row.startswith(("username=", "password=")))
        with contextlib.suppress(OSError, netrc.NetrcParseError):
            if not answer and (
                entry := netrc.netrc(f"{self._scene.places.home}/.netrc").hosts.get(endpoint.host)
            ):
                answer = f"username={entry[0]}\npassword={entry[2]}\n"
        return os.fsencode(answer)

    def _ssh(self, call: Call, remotes: "_Remotes", base: Profile, direction: str) -> Errand | None:
        """The arguments are made anew from the remote's URL: ssh's options can run anything."""
        rules, environ = table("grants")["ssh"], self._scene.environ
        try:
            destination, (service, path) = call.argv[-2], shlex.split(call.argv[-1])
        except (IndexError, ValueError):
            return None
        for endpoint in remotes.endpoints.values():
            named = f"{endpoint.user}@{endpoint.host}".removeprefix("@")
            same_port = str(endpoint.port) in call.argv if "-p" in call.argv else endpoint.port == 22
            if same_port and (endpoint.scheme, named.lower(), endpoint.path) == (
                "ssh",
                destination.lower(),
                path,
            ):
                break
        else:
            return None
        if service not in rules[direction]:
            return None
        command = (
            environ.get("GIT_SSH_COMMAND")
            or dict(remotes.settings).get("core.sshcommand")
            or shlex.quote(environ.get("GIT_SSH", "ssh"))
        )
        ssh = [
            "/bin/sh",
            "-c",
            f'{command} "$@"',
            "ssh",
            *(["-p", str(endpoint.port)] * (endpoint.port != 22)),
        ]
        # The user's ssh configuration may give the name another host, port, key or agent.
        rows = [row.partition(" ")[::2] for row in self._on_host([*ssh, "-G", destination]).splitlines()]
        settings, home = dict(rows), self._scene.places.home
        port = settings.get("port", "")
        real = replace(
            endpoint,
            host=settings.get("hostname", endpoint.host),
            port=int(port) if port.isdigit() else endpoint.port,
        )
        files = [value for key, value in rows if key in ("identityfile", "certificatefile")]
        profile = replace(
            base,
            hosts=(*base.hosts, _grant(real)),
            read=(*base.read, *known.expand([*rules["read"], *files], home, environ)),
            sockets=(
                *base.sockets,
                *known.expand([*rules["sockets"], settings.get("identityagent", "")], home, environ),
            ),
            env=(*base.env, *rules["env"]),
        )
        options = [f"-o{option}" for option in (PROXY_COMMAND, *rules["options"])]
        protocol = {"GIT_PROTOCOL": "version=2"} if call.environ.get("GIT_PROTOCOL") == "version=2" else {}
        quoted = "'" + path.replace("'", "'\\''") + "'"
        return Errand([*ssh, *options, destination, f"{service} {quoted}"], profile, protocol)


@dataclass(frozen=True)
class _Remotes:
    git_dir: str
    common: str
    settings: Settings
    endpoints: dict[str, Endpoint]  # by URL, after `insteadOf`


def _grant(endpoint: Endpoint) -> str:
    """That name and port alone, on a private address too: the user's own remote may well be on one."""
    return normalise_pattern(PRIVATE + endpoint.pattern)
