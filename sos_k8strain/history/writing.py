"""Puts instalments into the tables."""

import dataclasses
import json
import time
from collections.abc import Iterator, Mapping
from typing import Any

import sqlalchemy as sql

from sos_k8strain.history import curves
from sos_k8strain.history.entries import ENDED, UNSETTLED
from sos_k8strain.history.instalments import Instalment, Telling
from sos_k8strain.history.packing import as_json, packed, plain, summary_in
from sos_k8strain.history.schema import CELLS, CODE, EVENTS, PARTS, RUNS
from sos_k8strain.history.secrecy import Censor

LOG_LIMIT = 32 << 20  # characters of one run; beyond it the middle goes
REPORT_LIMIT = 5_000_000  # of one run; beyond it only the curves go on
CUT = "[The middle of this log was dropped, to keep the history small.]\n"
AGAIN = "[Another kernel took over here, so lines may be repeated or missing.]\n"
_PART_LENGTH = 1 << 18
_PART_REPORTS = 5000


def write(connection: sql.Connection, instalment: Instalment) -> None:
    name, censor, telling = instalment.run, instalment.censor, instalment.telling
    facts, this_run = _columns(instalment.facts, censor), RUNS.c.name == name
    if instalment.opening is None:
        connection.execute(RUNS.update().where(this_run, RUNS.c.status.in_(UNSETTLED)), facts)
        return
    look = sql.select(RUNS.c.restarts, RUNS.c.cells, RUNS.c.metrics, RUNS.c.logged).where(this_run).with_for_update()
    if not (run := connection.execute(look).first()):
        connection.execute(RUNS.insert(), {"name": name, "updated": 0, **_columns(instalment.opening, censor)})
        run = connection.execute(look).one()
    size, logged = sum(_add_code(connection, name, cell, censor(text)) for cell, text in instalment.code.items()), 0
    if telling:
        if (growth := _tell(connection, name, telling, censor)) is None:
            return  # the facts that came with it are no news either
        size, logged = size + growth[0], growth[1]
        if (telling.attempt, telling.cell) < (run.restarts, run.cells):  # a later one has been heard of first
            facts = {name: facts[name] for name in facts.keys() - {"error", "results", "metrics"}}
        else:
            is_set_up = (telling.cell, telling.status) == (0, "succeeded")  # which is not the run's success
            facts |= {"restarts": telling.attempt, "cells": telling.cell}
            facts["status"] = "detached" if is_set_up else telling.status
        facts["seconds"] = sql.select(sql.func.sum(CELLS.c.seconds)).where(CELLS.c.run == name).scalar_subquery()
    if "metrics" in facts:
        facts["metrics"] = as_json(json.loads(run.metrics) | json.loads(facts["metrics"]))
    if events := [{"run": name, **each._asdict(), "text": plain(censor(each.text))} for each in instalment.events]:
        connection.execute(EVENTS.insert(), events)
        size += sum(len(each["text"]) + 100 for each in events)
    if run.logged + logged > LOG_LIMIT:
        freed = _drop_the_middle(connection, name, run.logged + logged - LOG_LIMIT * 3 // 4)
        size, logged = size - freed[0], logged - freed[1]
    facts |= {"updated": time.time(), "size": RUNS.c.size + size, "logged": RUNS.c.logged + logged}
    connection.execute(RUNS.update().where(this_run).values(facts))


def _columns(values: Mapping[str, Any], censor: Censor) -> dict[str, Any]:
    def censored(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {censor(str(key)): censored(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [censored(each) for each in value]
        return plain(censor(value)) if isinstance(value, str) else value

    values = {name: value() if callable(value) else value for name, value in values.items()}
    # A key may be a common word, and what tells whose run it is, or where, has to stay as it is.
    kept = {name: censored(each) if name in ("error", "settings", "inputs") else each for name, each in values.items()}
    texts = {name: as_json(value) for name, value in kept.items() if isinstance(value, Mapping | list)}
    return kept | texts | {name: plain(value) for name, value in kept.items() if isinstance(value, str)}


def _add_code(connection: sql.Connection, run: str, cell: int, text: str) -> int:
    if connection.scalar(sql.select(CODE.c.cell).where(CODE.c.run == run, CODE.c.cell == cell)) is not None:
        return 0
    connection.execute(CODE.insert(), {"run": run, "cell": cell, "text": plain(text)})
    return len(text) + 1000  # with its run's own row


def _tell(connection: sql.Connection, run: str, telling: Telling, censor: Censor) -> tuple[int, int] | None:
    """Returns by how many bytes the run grew, and its log by how many characters. None if this is no news."""
    key = {"run": run, "attempt": telling.attempt, "cell": telling.cell}
    this_cell = [CELLS.c[name] == value for name, value in key.items()]
    known = sql.select(
        CELLS.c.teller, CELLS.c.serial, CELLS.c.status, CELLS.c.seconds, sql.func.length(CELLS.c.summary).label("size")
    )
    values: dict[str, Any] = {name: getattr(telling, name) for name in ("teller", "serial", "status", "seconds")}
    values["report"] = plain(censor(telling.report))
    size = logged = 0
    if telling.summary is not None:
        values["summary"] = packed(json.dumps(telling.summary))
        size = len(values["summary"])
    if not (old := connection.execute(known.where(*this_cell)).first()):
        connection.execute(CELLS.insert(), key | values)
    elif old.serial >= telling.serial if old.teller == telling.teller else telling.serial or old.status in ENDED:
        return None
    else:
        if old.teller != telling.teller:
            kept = connection.execute(sql.select(CELLS.c.earlier, CELLS.c.summary).where(*this_cell)).one()
            earlier, later = map(summary_in, kept)
            values["earlier"] = (
                packed(json.dumps(curves.merged(earlier, later, old.seconds))) if telling.has_gap else b""
            )
        connection.execute(CELLS.update().where(*this_cell), values)
        size -= old.size if "summary" in values else 0
        if old.teller != telling.teller and telling.has_gap:
            telling = dataclasses.replace(telling, log=AGAIN + telling.log)
        elif old.teller != telling.teller:
            freed = _delete_parts(connection, *(PARTS.c[name] == value for name, value in key.items()))
            size, logged = size - freed[0], -freed[1]
    for kind, length, text in _parts(telling, censor):
        data = packed(text)
        connection.execute(PARTS.insert(), key | {"kind": kind, "length": length, "size": len(data), "data": data})
        size, logged = size + len(data) + 100, logged + length * (kind == "log")
    return size, logged


def _parts(telling: Telling, censor: Censor) -> Iterator[tuple[str, int, str]]:
    log, start = censor(telling.log), 0
    while start < len(log):
        end = log.rfind("\n", start, start + _PART_LENGTH) + 1 if len(log) - start > _PART_LENGTH else len(log)
        piece = log[start : (start := end or start + _PART_LENGTH)]
        yield "log", len(piece), piece
    for at in range(0, min(len(telling.reports), REPORT_LIMIT - telling.first_report), _PART_REPORTS):
        rows = telling.reports[at : at + _PART_REPORTS]
        if any(type(value) is str for row in rows for value in row[2].values()):
            rows = [(*row[:2], {k: censor(v) if type(v) is str else v for k, v in row[2].items()}) for row in rows]
        yield "metrics", len(rows), json.dumps([telling.first_report + at, rows], separators=(",", ":"))


def _delete_parts(connection: sql.Connection, *which: sql.ColumnElement[bool]) -> tuple[int, int]:
    """Returns their bytes, and the characters of log among them."""
    logged = sql.case((PARTS.c.kind == "log", PARTS.c.length), else_=0)
    sums = connection.execute(sql.select(sql.func.sum(PARTS.c.size + 100), sql.func.sum(logged)).where(*which)).one()
    connection.execute(PARTS.delete().where(*which))
    return int(sums[0] or 0), int(sums[1] or 0)


def _drop_the_middle(connection: sql.Connection, run: str, excess: int) -> tuple[int, int]:
    """The start tells how a run was set up, and the end how it went. One part is left in between, to say so."""
    of_the_log = PARTS.c.run == run, PARTS.c.kind == "log"
    doomed, position = [], 0
    for part in connection.execute(
        sql.select(PARTS.c.id, PARTS.c.length).where(*of_the_log).order_by(PARTS.c.id)
    ).all():
        doomed += [part.id] if LOG_LIMIT // 8 <= position < LOG_LIMIT // 8 + excess else []
        position += part.length
    if not doomed:
        return 0, 0
    first = connection.execute(sql.select(PARTS.c.size, PARTS.c.length).where(PARTS.c.id == doomed[0])).one()
    mark = {"data": packed(CUT), "size": len(packed(CUT)), "length": len(CUT)}
    connection.execute(PARTS.update().where(PARTS.c.id == doomed[0]), mark)
    size, length = _delete_parts(connection, *of_the_log, PARTS.c.id > doomed[0], PARTS.c.id <= doomed[-1])
    return size + first.size - len(packed(CUT)), length + first.length - len(CUT)
