"""Keep the host's later mounts out of a sandbox.

bwrap leaves its mounts as slaves of the host's, and makes read-only only those that exist at its start.
A disk that is plugged in or automounted afterwards would appear inside, writable and with nothing hidden.
"""

import ctypes
import os

from gatekeeper.sandbox import kernel

_MS_PRIVATE = 1 << 18
_unshare = ctypes.CDLL(None, use_errno=True).unshare


def freeze_mounts() -> None:
    """In a forked child that has joined a user namespace: move to a copy of the mounts that never changes."""
    if _unshare(kernel.CLONE_NEWNS) < 0:
        raise OSError(ctypes.get_errno(), f"no mount namespace: {os.strerror(ctypes.get_errno())}")
    kernel.mount("", "/", "", kernel.MS_REC | _MS_PRIVATE)
