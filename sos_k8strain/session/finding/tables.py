"""What `%runs` and `%status` say of runs that have been found."""

import time
from collections.abc import Sequence

from sos_k8strain.frameworks.layout import ranks_of
from sos_k8strain.model import phrases
from sos_k8strain.session.finding.sighting import REPLACED, Sighting
from sos_k8strain.session.run import Run

_HEADING = ("RUN", "STATUS", "PODS", "STARTED", "BY", "WHERE")


def runs_table(own: Sequence[Run], found: Sequence[Sighting]) -> str:
    """`own` are those of which this kernel knows all."""
    rows = [(run.record, run.status, "gone" if run.ended else "attached here", run.pool.group.place) for run in own]
    rows += [(each.record, each.status, _pods(each), each.pool.group.place) for each in found]
    rows.sort(key=lambda row: row[0].started, reverse=True)
    lines = [
        (record.name, status, pods, _ago(record.started), record.owner, place) for record, status, pods, place in rows
    ]
    return phrases.columns([_HEADING, *lines])


def status_of(found: Sighting) -> str:
    record, pool = found.record, found.pool
    ranks = phrases.count(len(ranks_of(record.roles)), f"{record.framework} rank")
    headline = f"Run {record.name}: {ranks} on {pool.group.place}, started {_ago(record.started)} by {record.owner}."
    if found.status == REPLACED:
        return f"{headline}\nAnother run has replaced it. `%logs {record.name}` shows its output."
    rows = [
        (label, str(state["status"]), pool.running[label].name if label in pool.running else pool.fates[label])
        for label, state in found.states.items()
    ]
    state = f"Status: {found.status}, after {phrases.duration(found.seconds)}. Pods: {_pods(found)}."
    state += f" `%wait {record.name}` shows why." if found.status in ("failed", "lost") else ""
    return "\n".join([headline, state, phrases.columns([("NAME", "STATE", "POD"), *rows])])


def _pods(found: Sighting) -> str:
    if not found.pool.running:
        return "ended"
    return "attached elsewhere" if found.is_watched else "detached"


def _ago(moment: float) -> str:
    seconds = max(time.time() - moment, 0)
    return f"{phrases.duration(seconds if seconds < 600 else seconds // 60 * 60)} ago"
