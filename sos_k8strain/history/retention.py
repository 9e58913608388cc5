"""Removes the oldest runs, to keep the history within its age and size."""

import time

import sqlalchemy as sql

from sos_k8strain.history.database import Database
from sos_k8strain.history.schema import OF_A_RUN, RUNS

_AT_ONCE = 200  # other writers get their turn in between
_RECENT_SECONDS = 600.0  # such a run may still be going


def expire(database: Database, owner: str) -> None:
    """On a server, one person's limits apply to that person's runs alone."""
    place, now = database.place, time.time()
    look = sql.select(RUNS.c.name, RUNS.c.updated, RUNS.c.size).order_by(RUNS.c.updated.desc())
    with database.reading() as connection:
        runs = connection.execute(look if place.file else look.where(RUNS.c.owner == owner)).all()
    expired, total = [], 0
    for name, updated, size in runs:
        total += size
        if now - updated > place.days * 86400 or (total > place.size and now - updated > _RECENT_SECONDS):
            expired.append(name)
    while names := expired[-_AT_ONCE:]:
        with database.writing() as connection:
            connection.execute(RUNS.delete().where(RUNS.c.name.in_(names)))
            for table in OF_A_RUN:
                connection.execute(table.delete().where(table.c.run.in_(names)))
        del expired[-_AT_ONCE:]
