"""Stops a cell that waits for a pod which has failed and gone, when no kernel is there to do so.

Most frameworks notice that by themselves. Some wait for ever, and would keep their pods.
"""

from __future__ import annotations

import contextlib
import hmac
import socket
from collections.abc import Callable, Sequence
from typing import Any

from ..system.polling import Turn

_COPIES = 3  # a datagram may be lost


class AbortSignal:
    def __init__(self, key: str = "", own: Sequence[Any] | None = None, every: Sequence[Sequence[Any]] = ()) -> None:
        """Each is an address and a UDP port."""
        self._datagram = hmac.digest(key.encode(), b"alarm", "sha256")
        self._others = [tuple(each) for each in every if each != own]
        self._socket: socket.socket | None = None
        if own and self._others:
            self._socket = socket.socket(socket.AF_INET6 if ":" in own[0] else socket.AF_INET, socket.SOCK_DGRAM)
            self._socket.setblocking(False)
            with contextlib.suppress(OSError):
                self._socket.bind(tuple(own))

    def watch(self, turn: Turn, on_abort: Callable[[], None]) -> None:
        def hear() -> None:
            with contextlib.suppress(OSError):
                if self._socket and hmac.compare_digest(self._socket.recv(len(self._datagram) + 1), self._datagram):
                    on_abort()

        if self._socket:
            turn.when_ready(self._socket.fileno(), hear)

    def broadcast(self) -> None:
        for other in self._others * _COPIES:
            with contextlib.suppress(OSError):
                if self._socket:
                    self._socket.sendto(self._datagram, other)

    def close(self) -> None:
        if self._socket:
            self._socket.close()
            self._socket = None
