"""Shows a cell through Jupyter's messages."""

import uuid
from collections.abc import Callable
from typing import Any


class NotebookScreen:
    """Our own lines are displays, not streams, so that `%capture stdout` gets only what the ranks printed."""

    def __init__(self, send: Callable[[str, dict[str, Any]], None]) -> None:
        self._send = send
        self._waiting: str | None = None
        self._slot: str | None = None  # the display that waits use; the next note takes it over

    def write(self, stream: str, text: str) -> None:
        if self._waiting is None:
            self._slot = None  # output now lies below it
        self._send("stream", {"name": stream, "text": text})

    def note(self, text: str) -> None:
        self._show(text, "note")
        self._slot = self._waiting = None

    def waiting(self, text: str | None) -> None:
        if text != self._waiting:
            self._waiting = text
            self._show(text, "waiting")

    def _show(self, text: str | None, role: str) -> None:
        kind = "update_display_data" if self._slot else "display_data"
        self._slot = self._slot or uuid.uuid4().hex
        data = {"text/plain": text} if text else {}
        self._send(kind, {"data": data, "metadata": {"k8strain": role}, "transient": {"display_id": self._slot}})
