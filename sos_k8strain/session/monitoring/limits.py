"""Hints for pods that are held back by their limits."""

import statistics
from collections.abc import Iterable

from sos_k8strain.core import phrases
from sos_k8strain.core.usage import cores, percent
from sos_k8strain.session.monitoring.samples import Sample
from sos_k8strain.session.monitoring.window import Window

_FULL = 0.9
_THROTTLED = 0.25


def near_memory_limit(windows: Iterable[Window]) -> str | None:
    """One sample is enough, because the next may be too late."""
    latest = [window.latest for window in windows if window.latest.shared.get("memory_limit")]
    shares = [(sample.shared.get("memory", 0) / sample.shared["memory_limit"], sample) for sample in latest]
    if not (full := [each for each in shares if each[0] >= _FULL]):
        return None
    share, worst = max(full, key=lambda each: each[0])
    return (
        f"{_subject(worst)} is near its memory limit, at {percent(share)} of "
        f"{phrases.size(worst.shared['memory_limit'])}{_others(len(full))}. At the limit it is killed. "
        "Raise %memory, or hold less at once: a smaller batch, or fewer data loader workers."
    )


def throttled(windows: Iterable[Window]) -> str | None:
    shares = [
        (statistics.median(sample.shared.get("throttled", 0) for sample in window.samples), window.latest)
        for window in windows
        if window.is_full and window.latest.shared.get("cpu_limit")
    ]
    if not (held := [each for each in shares if each[0] >= _THROTTLED]):
        return None
    share, worst = max(held, key=lambda each: each[0])
    return (
        f"{_subject(worst)} is throttled {percent(share)} of the time by its limit of "
        f"{cores(worst.shared['cpu_limit'])}{_others(len(held))}. Raise %cpu, or use fewer threads and workers."
    )


def _subject(sample: Sample) -> str:
    count = len(sample.plans)
    return sample.pod if count == 1 else f"The pod {sample.pod}, with its {count} ranks together,"


def _others(count: int) -> str:
    return "" if count == 1 else f", and so {'is' if count == 2 else 'are'} {phrases.count(count - 1, 'other pod')}"
