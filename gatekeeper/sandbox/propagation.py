"""Keep the host's later mounts out of a sandbox.

bwrap leaves its mounts as slaves of the host's, and makes read-only only those that exist at its start.
A disk that is plugged in or automounted afterwards would appear inside, writable and with nothing hidden.
"""

from gatekeeper.sandbox import kernel


def freeze_mounts() -> None:
    """In a forked child that has joined a user namespace: move to a copy of the mounts that never changes."""
    kernel.unshare(kernel.CLONE_NEWNS)
    kernel.mount("", "/", "", kernel.MS_REC | kernel.MS_PRIVATE)
