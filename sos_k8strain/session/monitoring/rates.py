"""How fast each rank's counters, such as its step, have lately been rising."""

from collections import deque
from collections.abc import Collection, Iterator, Sequence

from sos_k8strain.core.board import Curve
from sos_k8strain.session.monitoring import window

_Places = dict[tuple[str, str], dict[int, float]]  # by metric and counter, then by rank


class Rates:
    def __init__(self) -> None:
        self._marks: deque[tuple[float, _Places]] = deque(maxlen=window.MOST)

    def mark(self, at: float, curves: Sequence[Curve]) -> None:
        places = {
            (curve.name, curve.axis): {line.rank: line.points[-1][0] for line in curve.lines if line.points}
            for curve in curves
            if curve.axis != "seconds"
        }
        self._marks.append((at, places))
        while len(self._marks) > 3 and at - self._marks[1][0] >= window.SECONDS:
            self._marks.popleft()

    def rises(self, ranks: Collection[int]) -> Iterator[tuple[str, dict[int, float]]]:
        """Only of counters that rose in both halves of the window: a rank that logs seldom, or no more, is not slow."""
        if len(self._marks) < 3 or self._marks[-1][0] - self._marks[0][0] < window.SECONDS:
            return
        first, middle, last = (self._marks[at][1] for at in (0, len(self._marks) // 2, -1))
        for key in sorted(first.keys() & middle.keys() & last.keys()):
            a, b, c = first[key], middle[key], last[key]
            rising = [rank for rank in a.keys() & b.keys() & c.keys() if a[rank] < b[rank] < c[rank]]
            yield key[1], {rank: c[rank] - a[rank] for rank in rising if rank in ranks}
