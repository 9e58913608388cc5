"""Follows a run's resource use, and gives each kind of hint once."""

import functools
from collections import deque
from collections.abc import Callable, Mapping, Sequence

from sos_k8strain.core.board import Curve
from sos_k8strain.core.spec import RunSpec
from sos_k8strain.core.usage import Use
from sos_k8strain.frameworks.layout import RankPlan
from sos_k8strain.runtime.protocol.commands import UsageScope
from sos_k8strain.runtime.protocol.run_status import RunStatus
from sos_k8strain.session.monitoring import limits
from sos_k8strain.session.monitoring.rates import Rates
from sos_k8strain.session.monitoring.samples import Sample, samples_in
from sos_k8strain.session.monitoring.stragglers import straggler
from sos_k8strain.session.monitoring.window import Window
from sos_k8strain.session.recording.recorder import Recorder

_CHECK_SECONDS = 1.0  # of the cell's time; each check looks at every pod
_MOST_UNREAD = 1000


def scope_of(spec: RunSpec, *, in_pods: bool) -> UsageScope:
    """Which counters the agents may take for their pods' own."""
    on_host = spec.host_network or any(patch.get("spec", {}).get("hostNetwork") for patch in spec.pod_patches)
    return UsageScope(container=in_pods, network=in_pods and not on_host)


class Monitor:
    def __init__(
        self, ranks: Sequence[RankPlan], recorder: Recorder | None = None, curves: Callable[[], Sequence[Curve]] = tuple
    ) -> None:
        self.cell = 1  # the one that runs, or ran last
        self.sampled_cell = 0  # the latest that has samples
        self._ranks = ranks
        self._recorder = recorder
        self._curves = curves
        self._unread: deque[tuple[object, list[Sample]]] = deque(maxlen=_MOST_UNREAD)
        self._windows: dict[str, Window] = {}
        self._hints: dict[str, tuple[int, str]] = {}  # by kind, each with its cell
        self._rates = Rates()
        self._checked_at = 0.0

    @classmethod
    def from_statuses(cls, ranks: Sequence[RankPlan], states: Mapping[str, RunStatus]) -> "Monitor":
        """For a run that this kernel does not follow. `states` are by pod."""
        monitor = cls(ranks)
        for pod, state in states.items():
            monitor.receive(pod, 1, state.usage)
        monitor.process()
        return monitor

    @property
    def uses(self) -> list[Use]:
        """The latest of each rank, in their order."""
        latest = sorted((window.latest for window in self._windows.values()), key=lambda each: each.plans[0].rank)
        return [use for sample in latest for use in sample.uses]

    @property
    def seconds(self) -> float:
        """How far into its cell the latest sample was taken."""
        return max((window.latest.at for window in self._windows.values()), default=0)

    @property
    def hints(self) -> list[str]:
        return [text for _, text in self._hints.values()]

    @property
    def current(self) -> tuple[list[Use], list[str]]:
        """The uses and hints of the current cell alone."""
        hints = [text for cell, text in self._hints.values() if cell == self.cell]
        return self.uses if self.sampled_cell == self.cell else [], hints

    def receive(self, pod: str, cell: object, samples: object) -> None:
        self._unread.append((cell, samples_in(samples, pod, self._ranks)))

    def process(self) -> None:
        """Apart from `receive`, because a kernel that attaches gets the latest sample before those that led to it."""
        if not self._unread:
            return
        samples = [sample for cell, reported in self._unread if cell == self.cell for sample in reported]
        self._unread.clear()
        if samples and self.sampled_cell != self.cell:
            self.sampled_cell, self._windows, self._rates, self._checked_at = self.cell, {}, Rates(), 0.0
        for sample in sorted(samples, key=lambda sample: sample.at):
            self._add(sample)
        if samples:
            self._give("memory", functools.partial(limits.near_memory_limit, self._windows.values()))

    def _add(self, sample: Sample) -> None:
        if (window := self._windows.get(sample.pod)) is None:
            self._windows[sample.pod] = Window(sample)
        elif sample.at > window.latest.at:
            window.add(sample)
        else:
            return
        if self._recorder:
            for rank, amounts in sample.by_rank.items():
                self._recorder.add_usage(rank, sample.at, amounts)
        if sample.at - self._checked_at >= _CHECK_SECONDS:
            self._checked_at = sample.at
            self._rates.mark(sample.at, self._curves())
            windows = [window for window in self._windows.values() if window.is_current(sample.at)]
            self._give("memory", functools.partial(limits.near_memory_limit, windows))
            self._give("throttled", functools.partial(limits.throttled, windows))
            self._give("slow", functools.partial(straggler, windows, self._rates))

    def _give(self, kind: str, rule: Callable[[], str | None]) -> None:
        if kind not in self._hints and (text := rule()):
            self._hints[kind] = (self.cell, text)
            if self._recorder:
                self._recorder.add_event(text, is_error=True)
