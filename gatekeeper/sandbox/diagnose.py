"""Why a sandbox did not start, and what to do about it."""

import os
from dataclasses import dataclass

from gatekeeper.errors import SandboxUnavailable

NO_BWRAP = (
    "the sandbox needs bwrap, which is not on PATH outside the folders that commands can write. "
    "Install it (Debian, Ubuntu: apt install bubblewrap; Fedora: dnf install bubblewrap), then retry."
)
OTHER_SUPERVISOR = (
    "another seccomp supervisor already watches this process (an agent's own sandbox, a container "
    "runtime, or WSL's mirrored networking), and Linux allows one. Run gatekeeper outside it, or set "
    "`watch = false` under [sandbox], which also switches Unix sockets off there."
)


@dataclass(frozen=True)
class Machine:
    kernel: str = ""
    apparmor_restricts: bool = False
    namespaces_off: str = ""  # the setting that would switch them on
    container: bool = False
    filtered: bool = False
    in_gatekeeper: bool = False


def this_machine() -> Machine:
    def read(path: str) -> str:
        try:
            with open(path) as file:
                return file.read().strip()
        except OSError:
            return ""

    switches = {"kernel.unprivileged_userns_clone": 1, "user.max_user_namespaces": 15000}
    off = [f"{key}={on}" for key, on in switches.items() if read("/proc/sys/" + key.replace(".", "/")) == "0"]
    return Machine(
        kernel=os.uname().release,
        apparmor_restricts=read("/proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1",
        namespaces_off=" ".join(off),
        container=os.path.exists("/.dockerenv") or os.path.exists("/run/.containerenv"),
        filtered="Seccomp:\t2" in read("/proc/self/status"),
        in_gatekeeper=os.path.isdir("/dev/gatekeeper"),
    )


def explain(message: str, machine: Machine) -> str:
    """The cause of bwrap's `message`, and its fix."""
    if machine.kernel.endswith("-Microsoft"):
        return "WSL1 has no namespaces. Convert the distribution: wsl --set-version NAME 2"
    if machine.in_gatekeeper:
        return "this already is a gatekeeper sandbox, and they do not nest. Run the command directly."
    if "Unknown option" in message:
        return "this bwrap is too old. Install bubblewrap 0.8 or later."
    about_namespaces = (
        "namespace",
        "uid map",
        "gid map",
        "RTM_NEW",
        "mount proc",
        "make / slave",
        "pivot_root",
    )
    if not any(sign in message for sign in about_namespaces):
        return "Check the paths that it names; `gatekeeper doctor` tries a plain sandbox."
    if machine.namespaces_off:
        return f"user namespaces are switched off. Switch them on: sudo sysctl {machine.namespaces_off}"
    if machine.apparmor_restricts:
        return (
            "Ubuntu's AppArmor rule keeps bwrap from using user namespaces. Give bwrap a profile: put "
            "`profile bwrap /usr/bin/bwrap flags=(unconfined) { userns, }` after `abi <abi/4.0>,` in "
            "/etc/apparmor.d/bwrap, then run: sudo systemctl reload apparmor"
        )
    if machine.container:
        return (
            "this container forbids nested namespaces. Start it with --security-opt seccomp=unconfined "
            "--security-opt apparmor=unconfined --security-opt systempaths=unconfined"
        )
    if machine.filtered:
        return "another sandbox's seccomp filter forbids namespaces here. Run gatekeeper outside it."
    return "the kernel refuses user namespaces. It needs CONFIG_USER_NS, and a process outside any chroot."


def unavailable(message: str) -> SandboxUnavailable:
    said = message.strip() or "bwrap ended without a word"
    return SandboxUnavailable(f"the sandbox did not start ({said}): {explain(said, this_machine())}")
