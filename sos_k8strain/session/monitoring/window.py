"""A pod's recent samples, from which hints are drawn."""

from collections import deque

from sos_k8strain.session.monitoring.samples import Sample

SECONDS = 20.0  # longer than imports and most checkpoints take
_FEWEST = 4
MOST = 64


class Window:
    def __init__(self, first: Sample) -> None:
        self.samples = deque([first], MOST)

    @property
    def latest(self) -> Sample:
        return self.samples[-1]

    @property
    def is_full(self) -> bool:
        return len(self.samples) >= _FEWEST and self.latest.at - self.samples[0].at >= SECONDS

    def is_current(self, now: float) -> bool:
        """A pod sends no more once its ranks have finished, or while it is out of reach."""
        pause = self.latest.at - self.samples[-2].at if len(self.samples) > 1 else 0
        return now - self.latest.at < max(SECONDS / 2, 2 * pause)

    def add(self, sample: Sample) -> None:
        self.samples.append(sample)
        while len(self.samples) > _FEWEST and sample.at - self.samples[1].at >= SECONDS:
            self.samples.popleft()
