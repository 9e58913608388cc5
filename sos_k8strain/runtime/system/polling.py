"""The agent's single-threaded input and output: nothing here blocks on a slow reader."""

from __future__ import annotations

import contextlib
import select
import socket
import time
from collections.abc import Callable, Iterator, Sequence

from ..protocol.wire import FRAME_LIMIT, Frame, FrameReader

READ_SIZE = 1 << 18
_LONGEST_TURN = 1.0  # heartbeats and other coarse timers need no wake-up of their own


class Turn:
    """One wait of the event loop. Each part says anew what it waits for, so no registration goes stale."""

    def __init__(self) -> None:
        self._poll = select.poll()
        self._callbacks: dict[int, Callable[[], object]] = {}
        self._deadline = time.monotonic() + _LONGEST_TURN

    def when_ready(self, fd: int, callback: Callable[[], object], *, writing: bool = False) -> None:
        self._poll.register(fd, select.POLLIN | (select.POLLOUT if writing else 0))
        self._callbacks[fd] = callback

    def wake_by(self, deadline: float) -> None:
        self._deadline = min(self._deadline, deadline)

    def run(self) -> None:
        for fd, _ in self._poll.poll(max(self._deadline - time.monotonic(), 0) * 1000):
            self._callbacks[fd]()


class Peer:
    """A socket that carries frames. Once it fails it is `closed`, and sending does nothing."""

    def __init__(self, connection: socket.socket, limit: int = FRAME_LIMIT) -> None:
        connection.setblocking(False)
        self.reader = FrameReader(limit)
        self.closed = False
        self._socket = connection
        self._outbox = bytearray()

    @property
    def unsent(self) -> int:
        return len(self._outbox)

    def watch(self, turn: Turn, callback: Callable[[], object]) -> None:
        if not self.closed:
            turn.when_ready(self._socket.fileno(), callback, writing=bool(self._outbox))

    def send(self, data: bytes) -> None:
        if not self.closed:
            self._outbox += data
            self._flush()

    def send_with(self, data: bytes, fds: Sequence[int]) -> None:
        """For a local peer that has read all that came before."""
        with contextlib.suppress(OSError):  # the reading side notices that it has gone
            self.send(data[socket.send_fds(self._socket, [data], fds) :])

    def exchange(self) -> Iterator[Frame]:
        """Sends what the socket will take, and yields the frames that have arrived."""
        self._flush()
        while not self.closed:
            try:
                data = self._socket.recv(READ_SIZE)
            except BlockingIOError:
                return
            except OSError:
                data = b""
            if not data:
                self.close()
            self.reader.feed(data)
            while not self.closed and (message := self.reader.pop()):
                yield message

    def close(self) -> None:
        self.closed = True
        self._outbox.clear()
        self._socket.close()

    def _flush(self) -> None:
        try:
            while self._outbox:
                del self._outbox[: self._socket.send(self._outbox)]
        except BlockingIOError:
            pass
        except OSError:
            self._outbox.clear()  # what the other end sent before it left can still be read
