"""Finds a rank that is far slower than the rest.

Ranks that work apart show it in their counters. Ranks that work in step all count at the slowest one's pace, and even
use about the same processor time. What differs is that the slow one is always at work, while the others wait for it.
"""

import statistics
from collections.abc import Iterable, Mapping, Sequence

from sos_k8strain.core.usage import Amounts, percent
from sos_k8strain.session.monitoring.rates import Rates
from sos_k8strain.session.monitoring.window import Window

_OTHER_WORK = ("ps", "evaluator")  # roles whose pace is their own
_TIMES = 3  # slower, or busier
_BUSY = 0.8
_AT_WORK = 0.03  # cores or share of a GPU; a rank at a barrier uses less, as when the lead alone saves or evaluates
_MOSTLY = 0.8  # of the samples

Recent = Mapping[str, Sequence[Amounts]]  # by label


def straggler(windows: Iterable[Window], rates: Rates) -> str | None:
    peers = [
        (plan, window)
        for window in windows
        for plan in window.latest.plans
        if window.is_full and plan.pod.rpartition("-")[0] not in _OTHER_WORK
        if all(plan.rank in sample.running and plan.rank in sample.ranks for sample in window.samples)
    ]
    if len(peers) < 2:
        return None
    recent = {plan.label: [sample.ranks[plan.rank] for sample in window.samples] for plan, window in peers}
    labels = {plan.rank: plan.label for plan, _ in peers}
    for counter, rises in rates.rises(labels):
        if len(rises) > 1 and (hint := _behind(counter, {labels[rank]: rise for rank, rise in rises.items()})):
            return hint
    uses_gpus = all(_usual(samples, "gpu") >= _AT_WORK for samples in recent.values())
    return _with_an_idle_gpu(recent) if uses_gpus else _awaited(recent)


def _behind(counter: str, advances: Mapping[str, float]) -> str | None:
    label = min(advances, key=advances.__getitem__)
    usual = statistics.median_low(advance for other, advance in advances.items() if other != label)
    if usual < _TIMES * advances[label]:
        return None
    return (
        f"{label} is far slower than the rest: its {counter} has lately risen by {advances[label]:,.10g}, "
        f"and theirs by {usual:,.10g}. Check its share of the data, and its node."
    )


def _awaited(recent: Recent) -> str | None:
    busy = {label: _usual(samples, "busy") for label, samples in recent.items()}
    label = max(busy, key=busy.__getitem__)
    others = [samples for other, samples in recent.items() if other != label]
    usual = statistics.median_high(share for other, share in busy.items() if other != label)
    is_steady = _mostly(recent[label], "busy", _BUSY) and all(_mostly(each, "cpu", _AT_WORK) for each in others)
    if not is_steady or busy[label] < _TIMES * usual:
        return None
    return (
        f"{label} seems far slower than the rest: it is at work {percent(busy[label])} of the time, and they "
        f"{percent(usual)}, as when they wait for it at each step. Check its share of the data, its %cpu and its node."
    )


def _with_an_idle_gpu(recent: Recent) -> str | None:
    """A GPU that waits in a collective spins, and so counts as fully used."""
    loads = {label: _usual(samples, "gpu") for label, samples in recent.items()}
    label = min(loads, key=loads.__getitem__)
    usual = statistics.median_low(load for other, load in loads.items() if other != label)
    if usual < _BUSY or usual < _TIMES * loads[label]:
        return None
    return (
        f"{label} seems far slower than the rest: its GPU is in use {percent(loads[label])} of the time, and theirs "
        f"{percent(usual)}, as when they wait for it at each step. Check how fast it reads its data."
    )


def _usual(samples: Sequence[Amounts], name: str) -> float:
    return statistics.median(amounts.get(name, 0) for amounts in samples)


def _mostly(samples: Sequence[Amounts], name: str, least: float) -> bool:
    return sum(amounts.get(name, 0) >= least for amounts in samples) >= _MOSTLY * len(samples)
