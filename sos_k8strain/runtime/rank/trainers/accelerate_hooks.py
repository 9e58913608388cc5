"""Accelerate: whatever `Accelerator.log` offers to its trackers, also where it has none."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Mapping
from typing import Any

from . import alone, reports

_calls = itertools.count()


def adjust(module: Any) -> None:
    reports.follow(module.Accelerator, "prepare_optimizer", _on_optimizer)
    reports.follow(module.Accelerator, "log", _on_log)


def _on_optimizer(accelerator: Any, *_: Any, **__: Any) -> None:
    if not _is_called_by_trainer():
        alone.check(accelerator.num_processes, "Accelerate", "pass cpu=True to Accelerator")


def _on_log(accelerator: Any, values: Mapping[str, Any], step: Any = None, *_: Any, **__: Any) -> None:
    reports.send({"step": next(_calls) if step is None else step, **values}, is_main=accelerator.is_main_process)


def _is_called_by_trainer() -> bool:
    """That has an Accelerator of its own, and needs other advice."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") != "transformers.trainer":
        frame = frame.f_back
    return frame.f_back is not None
