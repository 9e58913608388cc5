"""Keeps a server's pod alive for as long as the pods that it serves, when no kernel is there to do so.

Each of those listens on a port, and never answers. A connection to it lasts until that pod has done.
"""

from __future__ import annotations

import contextlib
import socket
import threading
from collections.abc import Sequence
from typing import Any

_CONNECT_SECONDS = 8.0  # an ended pod's address may answer nothing
_BACKLOG = 1024  # holds a connection from each other pod
# A pod whose node has died is given up after five minutes.
_KEEPALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPINTVL": 30, "TCP_KEEPCNT": 8}


class PeerLiveness:
    def __init__(self, own: Sequence[Any] | None = None, addresses: Sequence[Sequence[Any]] = ()) -> None:
        """Each is an address and a port."""
        self._others = [tuple(each) for each in addresses if each != own]
        self._watchers: list[threading.Thread] | None = None
        self._listener = listen(own[0], own[1], _BACKLOG) if own and addresses else None

    def close(self) -> None:
        if self._listener:
            self._listener.close()

    def is_kept(self) -> bool:
        """Whether another pod still works. This one no longer does, or two servers would keep each other."""
        self.close()
        if self._watchers is None:
            self._watchers = [threading.Thread(target=_watch, args=each, daemon=True) for each in self._others]
            for watcher in self._watchers:
                watcher.start()
        return any(watcher.is_alive() for watcher in self._watchers)


def listen(address: str, port: int, backlog: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    return socket.create_server((address, port), family=family, backlog=backlog)


def keep_alive(connection: socket.socket) -> None:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def _watch(address: str, port: int) -> None:
    with contextlib.suppress(OSError), socket.create_connection((address, port), _CONNECT_SECONDS) as connection:
        connection.settimeout(None)
        keep_alive(connection)
        connection.recv(1)
