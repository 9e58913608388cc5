"""How much a cache may hold, and what has to go for more to come in."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Sequence
from typing import Any

from ..system import machine
from .snapshot import Snapshot

_RESERVE = 0.02  # of what is free, for folders and listings


class NoSpace(OSError):
    def __init__(self, **figures: Any) -> None:
        super().__init__("there is no space")
        self.figures = figures


def usage(snapshots: Iterable[Snapshot]) -> int:
    """Versions of one source share the files that did not change."""
    total, seen = 0, set()
    for about, source in sorted(((each.about, each.source) for each in snapshots), key=lambda each: each[0]["made"]):
        total += about["fresh" if source in seen else "cost"]
        seen.add(source)
    return total


def to_evict(
    root: str, present: Sequence[Snapshot], spare: Sequence[Snapshot], need: int, quota: int | None, in_memory: bool
) -> list[Snapshot]:
    """The first few of `spare`, without which `need` more bytes fit. Raises NoSpace if all of them would not do."""
    used = usage(present)
    capacity = used + int(shutil.disk_usage(root).free * (1 - _RESERVE))
    memory = (machine.memory_limit() or os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")) if in_memory else None
    if quota is None:  # which leaves the rest to training, and keeps a node from evicting pods
        quota = min(memory // 2, capacity) if memory else capacity // 2
    capacity = min(capacity, memory * 9 // 10) if memory else capacity
    kept = 0
    for count in range(len(spare) + 1):
        kept = usage(each for each in present if each not in spare[:count])
        if not need or kept + need <= min(quota, capacity):
            return list(spare[:count])
    holders = sorted({each.about["name"] for each in present if each not in spare})
    raise NoSpace(need=need, kept=kept, quota=quota, capacity=capacity, holders=holders)
