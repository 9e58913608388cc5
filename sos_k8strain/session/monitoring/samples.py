"""Reads an agent's samples. They come from a pod, so whatever is not a known amount of one of its ranks is dropped."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sos_k8strain.core.usage import Amounts, Use
from sos_k8strain.frameworks.layout import RankPlan

_HUGE = 1e15
_MOST_AT_ONCE = 500
_OF_A_RANK = {"cpu": _HUGE, "memory": _HUGE, "gpu": 1, "gpu_memory": _HUGE, "busy": 1}  # with the most of each
_OF_A_POD = _OF_A_RANK | dict.fromkeys(("cpu_limit", "memory_limit", "received", "sent"), _HUGE) | {"throttled": 1}
_BINDING_ALL = ("cpu_limit", "memory_limit", "throttled")
_TRAFFIC = ("received", "sent")


@dataclass(frozen=True)
class Sample:
    pod: str
    plans: Sequence[RankPlan]  # the pod's ranks, living or not
    at: float  # seconds into the cell
    shared: Amounts  # the whole pod's
    ranks: Mapping[int, Amounts]  # each one's own processes'
    running: frozenset[int]  # the ranks that are still in the cell, which no server is

    @property
    def uses(self) -> list[Use]:
        """A pod's only rank answers for all of it."""
        if len(self.plans) == 1:
            return [Use(self.plans[0].label, {**self.ranks.get(self.plans[0].rank, {}), **self.shared})]
        own = [Use(plan.label, self.ranks[plan.rank]) for plan in self.plans if plan.rank in self.ranks]
        return [*own, Use(self.pod, self.shared, is_pod=True)] if self.shared else own

    @property
    def by_rank(self) -> dict[int, Amounts]:
        """For the history, which has no rows for pods. Their traffic is the first rank's, so that it adds up."""
        amounts: dict[int, Amounts] = {}
        for plan in self.plans:
            names = _OF_A_POD if len(self.plans) == 1 else _BINDING_ALL + _TRAFFIC * (plan is self.plans[0])
            own = {name: amount for name, amount in self.ranks.get(plan.rank, {}).items() if name != "busy"}
            amounts[plan.rank] = own | {name: self.shared[name] for name in names if name in self.shared}
        return amounts


def samples_in(reported: object, pod: str, ranks: Sequence[RankPlan]) -> list[Sample]:
    plans = [rank for rank in ranks if rank.pod == pod]
    samples = []
    for fields in map(_mapping, reported[-_MOST_AT_ONCE:] if isinstance(reported, list) and plans else ()):
        if time := _amounts(fields, {"at": _HUGE}):
            listed, running = _mapping(fields.get("ranks")), fields.get("running")
            own = {plan.rank: _amounts(listed.get(str(plan.rank)), _OF_A_RANK) for plan in plans}
            in_cell = frozenset(rank for rank in own if isinstance(running, list) and rank in running)
            own = {rank: amounts for rank, amounts in own.items() if amounts}
            samples.append(Sample(pod, plans, time["at"], _amounts(fields.get("pod"), _OF_A_POD), own, in_cell))
    return samples


def _amounts(reported: object, most: Mapping[str, float]) -> dict[str, float]:
    numbers = {name: value for name, value in _mapping(reported).items() if type(value) in (int, float)}
    return {name: round(value, 3) for name, value in numbers.items() if name in most and 0 <= value <= most[name]}


def _mapping(reported: object) -> Mapping[str, Any]:
    return reported if isinstance(reported, dict) else {}
