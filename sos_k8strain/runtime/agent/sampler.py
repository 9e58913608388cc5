"""Decides when a cell's resource use is sampled, and has that done beside the agent's own thread."""

from __future__ import annotations

import contextlib
import functools
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from ..protocol.commands import Start, UsageScope
from ..protocol.events import Usage
from ..system.background import BackgroundTasks
from ..system.gpus import Gpus
from ..system.polling import Turn
from .meter import Meter
from .rank_process import RankProcess

_QUICK_SECONDS = 1.0  # a cell that ends sooner is not looked at
_SECONDS = 2.0
_READING_SECONDS = 0.1  # after which the result is first looked for


class Sampler:
    def __init__(self, publish: Callable[[Usage], None]) -> None:
        self._publish = publish
        self._tasks = BackgroundTasks()
        self._gpus = Gpus()
        self._run = ""
        self._ranks: list[int] = []
        self._scope: UsageScope | None = None
        self._meter: Meter | None = None
        self._cell = 0
        self._began = self._due = 0.0
        self._is_reading = False
        self._results: deque[tuple[Meter, dict[str, Any] | None]] = deque()

    def begin_run(self, command: Start) -> None:
        self._run, self._ranks = command.run, [rank.rank for rank in command.ranks]
        self._scope, self._meter = command.usage, None

    def begin_cell(self, cell: int) -> None:
        """Cell 0 is our own."""
        self._meter = Meter(self._scope, self._ranks, self._gpus) if self._scope and cell else None
        self._cell, self._began = cell, time.monotonic()
        self._due = self._began + _QUICK_SECONDS

    def watch(self, turn: Turn, ranks: Mapping[int, RankProcess]) -> None:
        if not any(rank.is_executing or rank.is_serving for rank in ranks.values()):
            self._meter = None
        while self._results:
            self._take(*self._results.popleft())
            turn.wake_by(0)  # for the control server to send it
        if self._meter is None or self._is_reading:
            return
        if (now := time.monotonic()) < self._due:
            turn.wake_by(self._due)
            return
        pids = {number: rank.pid for number, rank in ranks.items() if rank.pid}
        running = [number for number, rank in ranks.items() if rank.is_executing]
        facts = {"at": round(now - self._began, 2), "running": running}
        self._due = now + min(now - self._began, _SECONDS)
        with contextlib.suppress(RuntimeError):  # the pod may have no more threads
            self._tasks.add(functools.partial(self._read, self._meter, pids, facts))
            self._is_reading = True
        turn.wake_by(now + _READING_SECONDS)

    def _read(self, meter: Meter, pids: Mapping[int, int], facts: dict[str, Any]) -> None:
        sample = None
        with contextlib.suppress(Exception):  # whatever this system's files hold, it costs only the sample
            sample = meter.sample(pids)
        self._results.append((meter, sample and {**facts, **sample}))

    def _take(self, meter: Meter, sample: dict[str, Any] | None) -> None:
        self._is_reading = False
        if meter is self._meter:
            self._due = max(self._due, meter.rests_until)
            if sample:
                self._publish(Usage(run=self._run, cell=self._cell, samples=[sample]))
