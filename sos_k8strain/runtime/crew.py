"""The ranks of the current run in this pod."""

from __future__ import annotations

import contextlib
import functools
import os
import signal
import socket
import time
from collections.abc import Callable
from typing import Any

from .folder import PoolFolder
from .nursery import Nursery, Plan
from .polling import Turn
from .process import RankProcess
from .wire import Frame

GRACE_SECONDS = 1.0  # for ranks to close their files when their run is replaced or released
_DEATH_SECONDS = 10.0  # a killed rank can take this long to give back its memory


class Crew:
    def __init__(self, folder: PoolFolder, publish: Callable[[Frame, str], None]) -> None:
        """`publish` takes an event and the label of the rank that it concerns."""
        self.ranks: dict[int, RankProcess] = {}
        self.nursery = Nursery(folder.overlay.boot)
        self._folder = folder
        self._publish = publish
        self._signals, self._signal_writer = socket.socketpair()
        self._signals.setblocking(False)
        self._signal_writer.setblocking(False)
        signal.set_wakeup_fd(self._signal_writer.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    @property
    def busy(self) -> bool:
        return any(rank.busy for rank in self.ranks.values())

    def start(self, run: str, world_size: int, ranks: list[dict[str, Any]], plan: Plan | None) -> None:
        folder = self._folder
        for rank in ranks:
            publish = functools.partial(self._publish_from, run, rank["rank"], rank["label"])
            environ = folder.overlay.extend({**rank["defaults"], **os.environ, **rank["environ"]})
            seat = folder.seat(rank["rank"], world_size)
            self.ranks[rank["rank"]] = RankProcess(folder.overlay.boot, seat, environ, publish)
        self.nursery.supply(list(self.ranks.values()), plan)

    def watch(self, turn: Turn, *, output: bool = True) -> None:
        self.nursery.watch(turn, busy=self.busy)
        self._watch_ranks(turn, output=output)

    def _watch_ranks(self, turn: Turn, *, output: bool = True) -> None:
        turn.when_ready(self._signals.fileno(), self._reap)
        for number, rank in list(self.ranks.items()):
            if rank.failed_to_start:
                del self.ranks[number]
                rank.bury(1)
                turn.wake_by(0)
            else:
                rank.watch(turn, output=output)

    def end(self, grace: float) -> None:
        """Blocks until the ranks have gone, so that the next run finds their ports and GPUs free."""
        for number in [number for number, rank in self.ranks.items() if not rank.pid]:
            self.ranks.pop(number).bury(-signal.SIGKILL)
        for step, seconds in ((RankProcess.dismiss, grace), (RankProcess.kill, _DEATH_SECONDS)):
            for rank in self.ranks.values():
                step(rank)
            deadline = time.monotonic() + seconds
            while self.ranks and time.monotonic() < deadline:
                turn = Turn()
                self._watch_ranks(turn)
                turn.wake_by(deadline)
                turn.run()
        self.ranks.clear()

    def _publish_from(self, run: str, rank: int, label: str, event: Frame) -> None:
        if event.type == "done":
            self.nursery.learn(event.header["imported"], misled=event.header["misled"])
            event = event.with_fields(origin=self.nursery.origin)
        self._publish(event.with_fields(run=run, rank=rank), label)

    def _reap(self) -> None:
        with contextlib.suppress(BlockingIOError):  # `end` may have read it earlier in this turn
            self._signals.recv(4096)
        # Any child, not only ranks: as a pod's process 1 the agent inherits every orphan.
        with contextlib.suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                for number, rank in list(self.ranks.items()):
                    if rank.pid == child[0]:
                        del self.ranks[number]
                        rank.bury(os.waitstatus_to_exitcode(child[1]))
