"""Where the current run stands in this pod, for a kernel that comes late or after the end."""

from __future__ import annotations

import time
from typing import Any

from ..protocol.wire import Frame
from .samples import SampleLog


class Ledger:
    def __init__(self) -> None:
        self.run: str | None = None
        self.since = 0  # the last event before the latest cell
        self.folders: dict[str, str] = {}
        self.samples = SampleLog()
        self._ranks: set[int] = set()
        self._cell: dict[str, Any] = {"file": None, "cell": 0}
        self._busy: set[int] = set()
        self._endings: list[Frame] = []
        self._status = "starting"
        self._began = self._ended = 0.0
        self.is_closed = False

    @property
    def state(self) -> dict[str, Any]:
        seconds = (time.monotonic() if self._busy and not self.is_closed else self._ended) - self._began
        # Cell 0 is our own, such as the installing of packages.
        status = "starting" if self._status == "succeeded" and not self._cell["cell"] else self._status
        progress = {"status": status, "seconds": round(seconds, 3), "since": self.since}
        return {"run": self.run, **self._cell, **progress, **self.folders, "usage": self.samples.recent}

    @property
    def endings(self) -> list[Frame]:
        """How each rank ended the latest cell, and the exits from `earlier` than that."""
        return list(self._endings)

    def begin_run(self, run: str, ranks: list[int], since: int) -> None:
        self.run, self.since, self._ranks = run, since, set(ranks)
        self._cell, self._busy, self._endings = {"file": None, "cell": 0}, set(), []
        self._status, self.is_closed = "starting", False
        self._began = self._ended = 0.0
        self.samples = SampleLog()

    def begin_cell(self, file: str, number: int, since: int) -> None:
        exits = [event for event in self._endings if event.type == "exited"]
        is_first = self._cell["file"] is None
        self._endings = exits if is_first else [event.with_fields(earlier=True) for event in exits]
        self._cell, self._busy = {"file": file, "cell": number}, set(self._ranks)
        self.since = self.since if is_first else since
        self._status = "failed" if is_first and exits else "running" if self._busy else "succeeded"
        self._began = self._ended = time.monotonic()
        self.samples = SampleLog()

    def hear(self, event: Frame) -> bool:
        """Returns whether that was the last of this pod's ranks to end the cell."""
        if event.type not in ("done", "exited") or self.is_closed:
            return False
        fields = event.header
        # No cell waits for a server, but its failure is the latest cell's.
        is_server_s_failure = fields.get("serves") and (event.type == "exited" or fields.get("late"))
        was_busy = fields["rank"] in self._busy or is_server_s_failure
        self._busy.discard(fields["rank"])
        if event.type == "exited":
            self._ranks.discard(fields["rank"])
        self._endings.append(event if was_busy or not self._cell["file"] else event.with_fields(earlier=True))
        if not was_busy:
            return False
        self._ended = time.monotonic()
        if self._status in ("running", "succeeded") and (status := _status_after(event)):
            self._status = status
        elif self._status == "running" and not self._busy:
            self._status = "succeeded"
        return not self._busy

    def close(self, status: str) -> None:
        """The ranks are about to be ended, which is no news of the cell. `status` is for one that is still running."""
        if not self.is_closed and self._status in ("starting", "running"):
            self._status, self._ended = status, time.monotonic() if self._busy else self._ended
        self.is_closed = True


def _status_after(event: Frame) -> str | None:
    fields = event.header
    if fields["cause"] in ("user", "timeout"):
        return "interrupted" if fields["cause"] == "user" else "timed out"
    return "failed" if event.type == "exited" or fields["error"] or fields["refused"] else None
