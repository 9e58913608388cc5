"""A run's reports as CSV, with the columns of `run_metrics`."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator

from sos_k8strain.history.reading import History

# Wherever a spreadsheet may begin a cell: in some countries it splits at ';'. The wide signs count in Japan.
_FORMULA = re.compile(r'(^|[;\t\r\n])(?=[ "]{0,100}[-=+@\uff0d\uff1d\uff0b\uff20])')


def reports_as_csv(history: History, name: str) -> Iterator[str]:
    """Reads them twice, first for their names, and never holds more than a batch."""
    yield "run_rank,run_time"  # so that the download begins at once
    names: dict[str, object] = {}
    left = 0
    for batch in history.reports(name):
        left += len(batch)
        for _, _, values in batch:
            names.update(values)
    yield _lines([["", *map(_cell, names)]]) if names else "\r\n"
    for batch in history.reports(name):
        if left <= 0:  # the run goes on, and its later reports may have other names
            return
        yield _lines([rank, time, *(_cell(values.get(each)) for each in names)] for rank, time, values in batch[:left])
        left -= len(batch)


def _cell(value: object) -> object:
    if value is None or isinstance(value, int | float):
        return value
    return _FORMULA.sub(r"\1'", value if isinstance(value, str) else json.dumps(value))


def _lines(rows: Iterable[Iterable[object]]) -> str:
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue()
