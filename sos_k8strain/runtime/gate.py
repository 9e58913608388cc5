"""The agent's side of the connection to the kernel: the token, commands taken once, events replayed."""

from __future__ import annotations

import functools
import hmac
import socket
import time
from collections.abc import Callable

from .events import REPLAY_BYTES, EventLog
from .polling import READ_SIZE, Peer, Turn
from .wire import FRAME_LIMIT, HEARTBEAT_SECONDS, HELLO_LIMIT, PROTOCOL, Frame, WireError, frame

_HELLO_SECONDS = 10.0
_MOST_STRANGERS = 16
_STALL_SECONDS = 5.0  # the longest that a kernel which has stopped reading can hold up training


class Gate:
    """Serves one kernel at a time. The newest caller with the token takes the place of the last."""

    def __init__(self, listener: socket.socket, token: str, events: EventLog, obey: Callable[[Frame], None]) -> None:
        listener.setblocking(False)
        self._listener = listener
        self._token = token.encode()
        self._events = events
        self._obey = obey
        self._strangers: dict[Peer, float] = {}
        self._kernel: Peer | None = None
        self._last_command = 0
        self._cursor = 0
        self._progress_at = 0.0
        self._acknowledged_at = 0.0

    @property
    def congested(self) -> bool:
        """Whether the kernel is reading, but slower than the ranks write."""
        if self._kernel is None or self._kernel.closed or time.monotonic() - self._progress_at > _STALL_SECONDS:
            return False
        return self._events.bytes_after(self._cursor) > REPLAY_BYTES // 4

    def watch(self, turn: Turn) -> None:
        now = time.monotonic()
        turn.when_ready(self._listener.fileno(), self._accept)
        for peer, since in list(self._strangers.items()):
            if now - since > _HELLO_SECONDS:
                peer.close()
            if peer.closed:
                del self._strangers[peer]
            peer.watch(turn, functools.partial(self._read, peer))
        if self._kernel:
            self._send_events(self._kernel)
            if now - self._acknowledged_at >= HEARTBEAT_SECONDS and not self._kernel.unsent:
                self._acknowledge(self._kernel)
            self._kernel.watch(turn, functools.partial(self._read, self._kernel))

    def close(self) -> None:
        self._listener.close()
        if self._kernel:
            self._kernel.close()

    def _accept(self) -> None:
        try:
            connection, _ = self._listener.accept()
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except OSError:
            return
        if len(self._strangers) >= _MOST_STRANGERS:
            next(iter(self._strangers)).close()
        self._strangers[Peer(connection, HELLO_LIMIT)] = time.monotonic()

    def _read(self, peer: Peer) -> None:
        taken = self._last_command
        try:
            for message in peer.exchange():
                if peer is not self._kernel:
                    self._greet(peer, message)
                elif message.type == "seen":
                    self._events.mark_seen(message.header["seq"])
                elif message.header["id"] > self._last_command:
                    self._last_command = message.header["id"]
                    self._obey(message)
        except WireError:
            peer.close()
        if self._last_command > taken:
            self._acknowledge(peer)

    def _greet(self, peer: Peer, hello: Frame) -> None:
        token = str(hello.header.get("token")).encode(errors="replace")
        after = hello.header.get("after")
        if hello.type != "hello" or not hmac.compare_digest(token, self._token):
            refusal = "the token is wrong"
        elif hello.header.get("protocol") != PROTOCOL or not isinstance(after, int):
            refusal = f"the agent speaks protocol {PROTOCOL}"
        else:
            if self._kernel:
                self._kernel.close()
            del self._strangers[peer]
            peer.reader.limit = FRAME_LIMIT
            self._kernel, self._cursor, self._progress_at = peer, after, time.monotonic()
            peer.send(frame("welcome", protocol=PROTOCOL, id=self._last_command).pack())
            return
        peer.send(frame("refused", reason=refusal).pack())
        peer.close()

    def _acknowledge(self, peer: Peer) -> None:
        self._acknowledged_at = time.monotonic()
        peer.send(frame("ack", id=self._last_command).pack())

    def _send_events(self, peer: Peer) -> None:
        while not peer.closed and peer.unsent < READ_SIZE and (event := self._events.next_after(self._cursor)):
            self._cursor, data = event
            self._progress_at = time.monotonic()
            peer.send(data)
