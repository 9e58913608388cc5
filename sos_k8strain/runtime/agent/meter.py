"""Turns two readings of a pod's counters into a usage sample. docs/internals/protocol.md names the amounts."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..protocol.commands import UsageScope
from ..system.cgroup import Cgroup, Throttling
from ..system.gpus import Gpu, Gpus, Survey
from ..system.process_usage import ProcessTree, memory_of, process_trees

_REST = 100  # times the processor time that a step took, so that none uses over 1% of a core


class _Reading(NamedTuple):
    at: float
    process_trees: dict[int, ProcessTree]
    cpu_seconds: float | None
    throttling: Throttling | None
    traffic: tuple[int, int] | None


class Meter:
    """For one cell. Reading can block on a process that is short of memory."""

    def __init__(self, scope: UsageScope, ranks: Sequence[int], gpus: Gpus, root: str = "/") -> None:
        self._scope = scope
        self._ranks = ranks
        self._gpus = gpus
        self._root = root
        self._proc = os.path.join(root, "proc")
        self._last: _Reading | None = None
        self._memories: dict[int, int | None] = {}
        self._memories_due = 0.0
        self.rests_until = 0.0

    def sample(self, pids: Mapping[int, int]) -> dict[str, Any] | None:
        """`pids` are by rank. The first call only sets the counters' starting point."""
        began = time.thread_time()
        cgroup = Cgroup(self._root) if self._scope.container else None
        survey = self._gpus.latest(with_clients=not cgroup)
        new = _Reading(
            time.monotonic(),
            process_trees(pids.values(), self._proc),
            cgroup.cpu_seconds() if cgroup else None,
            cgroup.throttling() if cgroup else None,
            _traffic(self._proc) if self._scope.network else None,
        )
        old, self._last = self._last, new
        self.rests_until = new.at + (time.thread_time() - began) * _REST
        if old is None or new.at <= old.at:
            return None
        pod = _known({**_of_pod(cgroup, old, new), **_of_gpus(survey.gpus)}) if cgroup else {}
        if (len(self._ranks) > 1 or "memory" not in pod) and new.at >= self._memories_due:
            self._weigh(new)
        ranks = {}
        for rank, pid in pids.items():
            if tree := new.process_trees.get(pid):
                amounts = _of_tree(old.process_trees.get(pid), tree, new.at - old.at)
                amounts["memory"] = self._memories.get(pid)
                ranks[str(rank)] = _known({**amounts, **self._of_own_gpus(rank, tree, survey)})
        return {"pod": pod, "ranks": ranks} if pod or ranks else None

    def _weigh(self, reading: _Reading) -> None:
        """At a pace of its own, because large ranks take long and the pod's total must still come often."""
        began = time.thread_time()
        self._memories = {pid: memory_of(tree, self._proc) for pid, tree in reading.process_trees.items()}
        self._memories_due = reading.at + (time.thread_time() - began) * _REST

    def _of_own_gpus(self, rank: int, tree: ProcessTree, survey: Survey) -> dict[str, float | None]:
        if self._scope.container:  # whose process ids are not those that the driver lists
            has_one_each = len(survey.gpus) == len(self._ranks)
            return _of_gpus([survey.gpus[self._ranks.index(rank)]] if has_one_each else [])
        clients = [client for client in survey.clients if client.pid in tree.pids]
        used = [gpu for gpu in survey.gpus if any(client.uuid == gpu.uuid for client in clients)]
        return {**_of_gpus(used), "gpu_memory": _total([client.memory for client in clients])}


def _of_pod(cgroup: Cgroup, old: _Reading, new: _Reading) -> dict[str, float | None]:
    seconds = new.at - old.at
    amounts = {"memory": cgroup.memory(), "memory_limit": cgroup.memory_limit(), "cpu_limit": cgroup.cpu_limit()}
    if old.cpu_seconds is not None and new.cpu_seconds is not None:
        amounts["cpu"] = (new.cpu_seconds - old.cpu_seconds) / seconds
    if old.throttling and new.throttling:
        # Each overstates it: a period counts whole however late its quota ran out, and the time counts once a core.
        lost = min(new.throttling.periods - old.throttling.periods, new.throttling.stopped - old.throttling.stopped)
        amounts["throttled"] = min(lost / seconds, 1)
    if old.traffic and new.traffic:
        amounts["received"], amounts["sent"] = ((b - a) / seconds for a, b in zip(old.traffic, new.traffic))
    return amounts


def _of_tree(old: ProcessTree | None, new: ProcessTree, seconds: float) -> dict[str, float | None]:
    if old is None:
        return {}
    cpu = (new.cpu_seconds - old.cpu_seconds) / seconds
    ready = (total - old.ready_seconds.get(thread, 0) for thread, total in new.ready_seconds.items())
    return {"cpu": cpu, "busy": min(max(ready) / seconds if new.ready_seconds else cpu, 1)}


def _of_gpus(gpus: Sequence[Gpu]) -> dict[str, float | None]:
    load = _total([gpu.load for gpu in gpus])
    return {"gpu": load and load / len(gpus), "gpu_memory": _total([gpu.memory for gpu in gpus])}


def _total(amounts: Sequence[float | None]) -> float | None:
    return sum(filter(None, amounts)) if amounts and None not in amounts else None


def _known(amounts: Mapping[str, float | None]) -> dict[str, float]:
    """A total falls when an orphan ends or an interface goes, and then its rate is not known."""
    return {name: round(amount, 3) for name, amount in amounts.items() if amount is not None and amount >= 0}


def _traffic(proc: str) -> tuple[int, int] | None:
    """The bytes received and sent. Loopback is left out, with the kernel's own tunnel."""
    with contextlib.suppress(OSError, ValueError, IndexError), open(f"{proc}/net/dev") as file:
        lines = (line.partition(":") for line in file)
        rows = [counters.split() for name, _, counters in lines if counters and name.strip() != "lo"]
        return sum(int(row[0]) for row in rows), sum(int(row[8]) for row in rows)
    return None
