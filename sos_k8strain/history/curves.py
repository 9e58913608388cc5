"""A whole run's curves, from the summaries of its cells and attempts."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sos_k8strain.core.board import Curve, Line

_MAX_POINTS = 500
_MAX_CURVES = 48


def as_stored(curves: Iterable[Curve]) -> list[Any]:
    return [[each.name, each.axis, [[one.rank, one.last, one.points] for one in each.lines]] for each in curves]


def merged(earlier: Mapping[str, Any], later: Mapping[str, Any], seconds: float) -> dict[str, Any]:
    """Of two summaries of one cell. The later began after a gap, and reaches to the cell's `seconds`."""
    if not earlier:
        return dict(later)
    whole = {**earlier, **later}
    for kind in ("curves", "usage"):
        new = later.get(kind, [])
        ends = (points[-1][0] for _, axis, lines in new if axis == "seconds" for _, _, points in lines if points)
        start = max(seconds - max(ends, default=0), 0)
        whole[kind] = as_stored(joined([(0, 0, earlier.get(kind, [])), (0, start, new)]))
    whole["peaks"] = highest(each.get("peaks", {}) for each in (earlier, later))
    return whole


def highest(peaks: Iterable[Mapping[str, Mapping[str, float]]]) -> dict[str, dict[str, float]]:
    found: dict[str, dict[str, float]] = {}
    for rank, values in (item for each in peaks for item in each.items()):
        known = found.setdefault(rank, {})
        known |= {name: max(value, known.get(name, value)) for name, value in values.items()}
    return found


def joined(stored: Iterable[tuple[int, float, Sequence[Any]]]) -> list[Curve]:
    """Takes each cell's number, the run's seconds before it, and its curves. A retry replaces what it repeats."""
    found: dict[str, tuple[str, int, dict[int, Line]]] = {}
    latest: dict[str, str] = {}  # the title under which each name goes on
    for cell, before, curves in stored:
        for name, axis, stored_lines in curves:
            shift = before if axis == "seconds" else 0
            new = [Line(rank, [(x + shift, y) for x, y in points], last) for rank, last, points in stored_lines]
            title = latest.setdefault(name, name)
            if title in found and not _continues(*found[title], axis, cell, new):
                title = latest[name] = f"{name} (cell {cell})"
            lines = found[title][2] if title in found and found[title][0] == axis else {}
            for line in new:
                start = line.points[0][0] if line.points else float("inf")
                earlier = [each for each in lines[line.rank].points if each[0] < start] if line.rank in lines else []
                lines[line.rank] = Line(line.rank, _thinned([*earlier, *line.points]), line.last)
            found[title] = axis, cell, lines
    curves = [Curve(title, axis, [lines[rank] for rank in sorted(lines)]) for title, (axis, _, lines) in found.items()]
    return curves[:_MAX_CURVES]


def _continues(old_axis: str, old_cell: int, old: dict[int, Line], axis: str, cell: int, new: list[Line]) -> bool:
    """A later cell that counts from the start again has trained something else."""
    if cell == old_cell or axis == old_axis == "seconds":
        return True
    ends = [line.points[-1][0] for line in old.values() if line.points]
    return axis == old_axis and all(line.points[0][0] >= min(ends, default=0) for line in new if line.points)


def _thinned(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """Evenly along the axis, so that a run of many cells keeps its beginning."""
    if len(points) <= _MAX_POINTS:
        return points
    width = (points[-1][0] - points[0][0]) / (_MAX_POINTS // 2) or 1
    groups: dict[int, list[tuple[float, float]]] = {}
    for point in points:
        groups.setdefault(int((point[0] - points[0][0]) / width), []).append(point)
    return [(group[-1][0], sum(y for _, y in group) / len(group)) for group in groups.values()]
