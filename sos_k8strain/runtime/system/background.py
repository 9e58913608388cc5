"""Writes that may hang, as on a network disk, done in order beside the agent's own thread."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable


class BackgroundTasks:
    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None

    @property
    def is_idle(self) -> bool:
        return self._queue.empty()

    def add(self, task: Callable[[], object]) -> None:
        if self._thread is None:
            thread = threading.Thread(target=self._serve, daemon=True)
            thread.start()
            self._thread = thread
        self._queue.put(task)

    def finish(self, seconds: float) -> None:
        if self._thread:
            done = threading.Event()
            self.add(done.set)
            done.wait(seconds)

    def _serve(self) -> None:
        while True:
            self._queue.get()()
