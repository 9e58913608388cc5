"""The latest cell's samples of resource use, kept apart from its events for a kernel that comes late."""

from __future__ import annotations

from collections import deque
from typing import Any

from ..protocol.events import Usage

_RECENT = 16  # enough for every hint
_MOST_OLDER = 120


class SampleLog:
    """Keeps the recent ones, and an even choice of the rest, however long the cell runs."""

    def __init__(self) -> None:
        self._last: Usage | None = None
        self._recent: deque[dict[str, Any]] = deque()
        self._older: list[dict[str, Any]] = []
        self._aged = 0
        self._stride = 1

    def add(self, event: Usage) -> None:
        self._last = event
        self._recent += event.samples
        while len(self._recent) > _RECENT:
            sample = self._recent.popleft()
            if self._aged % self._stride == 0:
                self._older.append(sample)
            self._aged += 1
            if len(self._older) > _MOST_OLDER:
                self._older, self._stride = self._older[::2], self._stride * 2

    @property
    def recent(self) -> list[dict[str, Any]]:
        return list(self._recent)

    def as_events(self) -> list[Usage]:
        """One that holds them all, if there are any."""
        return [self._last.replace(samples=[*self._older, *self._recent])] if self._last else []
