"""What `%runs` and `%status` say of runs that have been found."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sos_k8strain.core import phrases
from sos_k8strain.frameworks.layout import ranks_of
from sos_k8strain.session.detached.discovered import REPLACED, DiscoveredRun
from sos_k8strain.session.monitoring.monitor import Monitor
from sos_k8strain.session.monitoring.status import with_usage
from sos_k8strain.session.run.run import Run

_HEADING = ("RUN", "STATUS", "PODS", "STARTED", "BY", "WHERE")


class Row(NamedTuple):
    name: str
    status: str
    pods: str
    started: float
    owner: str
    place: str


def rows_of(own: Sequence[Run], found: Sequence[DiscoveredRun]) -> dict[str, Row]:
    """By name. `own` are those of which this kernel knows all."""
    rows = [(each.record, each.status, _pods(each), each.pool.group.place) for each in found]
    rows += [(run.record, run.status, "gone" if run.ended else "attached here", run.pool.group.place) for run in own]
    return {
        each.name: Row(each.name, status, pods, each.started, each.owner, place) for each, status, pods, place in rows
    }


def of_rows(rows: Iterable[Row]) -> str:
    newest_first = sorted(rows, key=lambda row: row.started, reverse=True)
    return phrases.columns(
        [_HEADING, *((*row[:3], phrases.ago(row.started), row.owner, row.place) for row in newest_first)]
    )


def status_of(found: DiscoveredRun) -> str:
    record, pool = found.record, found.pool
    ranks = phrases.count(len(ranks_of(record.roles)), f"{record.framework} rank")
    headline = (
        f"Run {record.name}: {ranks} on {pool.group.place}, started {phrases.ago(record.started)} by {record.owner}."
    )
    if found.status == REPLACED:
        return f"{headline}\nAnother run has replaced it. `%logs {record.name}` shows its output."
    rows = [
        (label, str(state["status"]), pool.running[label].name if label in pool.running else str(pool.exits[label]))
        for label, state in found.states.items()
    ]
    state = f"Status: {found.status}, after {phrases.duration(found.seconds)}. Pods: {_pods(found)}."
    state += f" `%wait {record.name}` shows why." if found.status in ("failed", "lost") else ""
    monitor = Monitor.of_peeks(ranks_of(record.roles), found.states)
    return "\n".join([headline, state, with_usage([("NAME", "STATE", "POD"), *rows], monitor, "its latest cell")])


def _pods(found: DiscoveredRun) -> str:
    if not found.pool.running:
        return "ended"
    return "attached elsewhere" if found.is_watched else "detached"
