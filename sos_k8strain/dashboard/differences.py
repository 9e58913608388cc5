"""The rows of the table that sets runs side by side."""

import json
import string
from collections.abc import Mapping, Sequence
from typing import Any

from sos_k8strain.dashboard.formats import flattened, value
from sos_k8strain.history.entries import Details

Rows = dict[str, list[str]]  # by name, a text for each run


def side_by_side(runs: Sequence[Details]) -> dict[str, Rows]:
    entries = [run.entry for run in runs]
    codes = [[cell.code.strip() for cell in run.cells if cell.code.strip()] for run in runs]
    versions = [{"code": f"version {string.ascii_uppercase[codes.index(each)]}"} if each else {} for each in codes]
    return {
        "Settings that differ": _differing([each.settings for each in entries]),
        "Inputs that differ": _differing([each.inputs for each in entries]),
        "Code that differs": _differing(versions),
        "Last metrics": _rows([each.metrics for each in entries], 6),
        "Results": _rows([each.results for each in entries], 6),
    }


def _differing(tables: Sequence[Mapping[str, Any]]) -> Rows:
    flat = [flattened(each) for each in tables]
    rows = _rows(tables, 16)  # or two values that differ might look the same
    return {name: row for name, row in rows.items() if len({json.dumps(each.get(name)) for each in flat}) > 1}


def _rows(tables: Sequence[Mapping[str, Any]], digits: int) -> Rows:
    flat = [flattened(each) for each in tables]
    names = dict.fromkeys(name for each in flat for name in each)
    return {name: [value(each[name], digits) if name in each else "" for each in flat] for name in names}
