"""A key-value store beside the lead rank, where a run's processes exchange what is known only once it runs.

A notice may be a command, and others can reach the port. So each message is signed with the run's key.
"""

from __future__ import annotations

import contextlib
import hashlib
import hmac
import json
import socket
import threading
from typing import Any

from ..protocol.rank_context import Seat
from . import waiting
from .liveness import listen

FAILURE = "failure"  # the notice that ends every wait for a missing one, with its text
_LINE_LIMIT = 1 << 20
_ANSWER_SECONDS = 10.0
_HOLD_SECONDS = 1.0  # for which the store keeps a reader waiting, before that asks again


class RendezvousStore:
    def __init__(self, address: str, port: int) -> None:
        self._place = (address, port)
        self._seat = Seat.current()
        self._notices: dict[str, Any] = {}
        self._changed = threading.Condition()

    def open(self) -> None:
        """Serves it from a thread of this process."""
        threading.Thread(target=self.serve, name="k8strain-notices", daemon=True).start()

    def serve(self) -> None:
        listener = listen(*self._place, backlog=socket.SOMAXCONN)
        while True:
            with contextlib.suppress(ConnectionError):
                threading.Thread(target=self._answer, args=(listener.accept()[0],), daemon=True).start()

    def post(self, name: str, value: Any) -> None:
        self._ask({"name": name, "value": value}, "the lead rank")

    def read(self, name: str, what: str) -> Any:
        """Waits for the notice, which `what` describes."""
        return self._ask({"name": name}, what)

    def _ask(self, request: dict[str, Any], what: str) -> Any:
        for _ in waiting.turns(what):
            answer: dict[str, Any] = {}
            with contextlib.suppress(OSError), socket.create_connection(self._place, _ANSWER_SECONDS) as connection:
                self._send(connection, request)
                answer = self._receive(connection)
            if request["name"] in answer:
                return answer[request["name"]]
            if FAILURE in answer:
                raise RuntimeError(answer[FAILURE])
        return None

    def _answer(self, connection: socket.socket) -> None:
        with contextlib.suppress(OSError), connection:
            connection.settimeout(_ANSWER_SECONDS)
            request = self._receive(connection)
            wanted = {request["name"], FAILURE}
            with self._changed:
                if "value" in request:
                    self._notices.setdefault(request["name"], request["value"])
                    self._changed.notify_all()
                self._changed.wait_for(lambda: wanted & self._notices.keys(), _HOLD_SECONDS)
                answer = {name: self._notices[name] for name in wanted & self._notices.keys()}
            self._send(connection, answer)

    def _send(self, connection: socket.socket, message: dict[str, Any]) -> None:
        text = json.dumps(message).encode()
        connection.sendall(self._signature(text) + b" " + text + b"\n")

    def _receive(self, connection: socket.socket) -> dict[str, Any]:
        with connection.makefile("rb") as stream:
            signature, _, text = stream.readline(_LINE_LIMIT).rstrip().partition(b" ")
        if not hmac.compare_digest(signature, self._signature(text)):
            raise ConnectionError("the message is not from this run")
        return dict(json.loads(text))

    def _signature(self, text: bytes) -> bytes:
        return hmac.new(self._seat.key.encode(), text, hashlib.sha256).hexdigest().encode()
