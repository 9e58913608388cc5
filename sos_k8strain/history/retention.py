"""Removes the oldest runs, to keep the history within its age and size."""

import time
from collections import Counter

import sqlalchemy as sql

from sos_k8strain.history.database import Database
from sos_k8strain.history.schema import OF_A_RUN, RUNS

_AT_ONCE = 200  # other writers get their turn in between
_RECENT_SECONDS = 600.0  # such a run may still be going


def expire(database: Database) -> None:
    """Each run goes by the limits that it was recorded with, so that no folder's or person's remove another's."""
    columns = (RUNS.c[name] for name in ("name", "owner", "updated", "size", "kept_days", "kept_size"))
    with database.reading() as connection:
        runs = connection.execute(sql.select(*columns).order_by(RUNS.c.updated.desc())).all()
    expired, now = [], time.time()
    totals: Counter[str] = Counter()
    for run in runs:
        owner, age = "" if database.location.file else run.owner, now - run.updated
        if age > run.kept_days * 86400 or (totals[owner] + run.size > run.kept_size and age > _RECENT_SECONDS):
            expired.append(run.name)
        else:
            totals[owner] += run.size
    while names := expired[-_AT_ONCE:]:
        with database.writing() as connection:
            connection.execute(RUNS.delete().where(RUNS.c.name.in_(names)))
            for table in OF_A_RUN:
                connection.execute(table.delete().where(table.c.run.in_(names)))
        del expired[-_AT_ONCE:]
