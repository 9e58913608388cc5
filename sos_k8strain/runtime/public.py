"""What `import k8strain` gives a rank: log, rank, world_size, attempt and output_dir."""

from __future__ import annotations

import json as _json
from collections.abc import Mapping as _Mapping
from pathlib import Path as _Path
from typing import Any as _Any

from .rank import reporting as _reporting

__all__ = ["attempt", "log", "output_dir", "rank", "world_size"]

rank = _reporting.seat().rank
world_size = _reporting.seat().world_size
attempt = _reporting.seat().attempt
output_dir = _Path(_reporting.seat().output)

_LONGEST_TEXT = 1000
_has_logged = False


def log(values: _Mapping[str, _Any] | None = None, /, **named: _Any) -> None:
    """Adds a row to run_metrics, and a point to each curve: log(loss=0.3, step=7) or log({"val/loss": 0.3})."""
    global _has_logged
    if values is not None and not isinstance(values, _Mapping):
        raise TypeError("k8strain.log takes names with values, as in log(loss=0.3) or log({'val/loss': 0.3})")
    row = _flat({**(values or {}), **named}, "")
    if row:
        # The first call ends the reading of printed lines, so its place among them matters.
        _reporting.send_metrics(_json.dumps(row).encode() + b"\n", in_order=not _has_logged)
        _has_logged = True
        _reporting.last_logged.update(row)


def _flat(values: _Mapping[str, _Any], prefix: str) -> dict[str, _Any]:
    row = {}
    for key, value in values.items():
        name = f"{prefix}{key}"
        row.update(_flat(value, f"{name}/") if isinstance(value, _Mapping) else {name: _single(name, value)})
    return row


def _single(name: str, value: _Any) -> _Any:
    if name in ("run_rank", "run_time"):
        raise ValueError(f"k8strain.log fills in {name} itself. Choose another name")
    if isinstance(value, (list, tuple)) and len(value) == 1:  # as a scheduler's get_last_lr() gives
        return _single(name, value[0])
    if isinstance(value, str):
        return value[:_LONGEST_TEXT]
    if value is None or isinstance(value, (int, float)):
        return value
    try:
        item = value.item() if hasattr(value, "item") else value
        return item if isinstance(item, (int, float)) else float(item)
    except (TypeError, ValueError, RuntimeError):
        kind = type(value).__name__
        raise TypeError(
            f"k8strain.log needs one number for {name}, not this {kind}. Reduce it, as with .mean()"
        ) from None
