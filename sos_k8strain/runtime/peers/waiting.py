"""A rank's waits for other processes of its run."""

from __future__ import annotations

import socket
import sys
import time
from collections.abc import Iterator

_QUIET_SECONDS = 20.0
_LIMIT_SECONDS = 30 * 60.0  # as for PyTorch's rendezvous: the other rank may be loading its data


def turns(what: str) -> Iterator[None]:
    """Paces a loop that waits for `what`. It says so if that takes long, and raises TimeoutError in the end."""
    began = time.monotonic()
    has_told = False
    while (waited := time.monotonic() - began) < _LIMIT_SECONDS:
        yield
        if waited > _QUIET_SECONDS and not has_told:
            has_told = True
            print(f"K8sTrain: still waiting for {what}.", file=sys.stderr)
        time.sleep(min(0.001 + waited / 20, 0.1))
    raise TimeoutError(
        f"Gave up after {_LIMIT_SECONDS / 60:.0f} minutes of waiting for {what}. "
        "Check that every rank reaches this line, and that the pods can reach each other."
    )


def is_listening(address: str, port: int) -> bool:
    try:
        socket.create_connection((address, port), timeout=1).close()
    except OSError:
        return False
    return True
