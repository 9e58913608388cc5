"""Sends what a training library logs, without ever disturbing the training."""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Callable, Mapping
from typing import Any

from .. import reporting
from .own_output import say

_AXES = ("step", "epoch")
_announced: set[str] = set()


def send(values: Mapping[str, Any], *, is_main: bool) -> None:
    """Only the main process adds a row, as with the libraries' own loggers. The others say which names are taken."""
    if not is_main and values.keys() <= _announced:
        return
    numbers = _numbers(values, "")
    # A callback of the user's may have passed the same values to k8strain.log.
    row = {
        name: value for name, value in numbers.items() if name in _AXES or not reporting.was_just_logged(name, value)
    }
    if row.keys() - set(_AXES):
        # From a name's first report on, it is not read from printed lines, so its place among them matters.
        is_news = not row.keys() <= _announced
        line = json.dumps(["report" if is_main else "names", row]).encode() + b"\n"
        reporting.send_metrics(line, in_order=is_news)
    _announced.update(values, row)


def guarded(hook: Callable[..., None]) -> Callable[..., None]:
    """A library of another version may lack what a hook reads."""
    has_failed = False

    @functools.wraps(hook)
    def run(*arguments: Any, **options: Any) -> None:
        nonlocal has_failed
        try:
            if not has_failed:
                hook(*arguments, **options)
        except Exception as error:
            has_failed = True
            say(f"the trainer's metrics cannot be followed ({error!r}). Training goes on; k8strain.log still works.")

    return run


def follow(owner: type, method: str, hook: Callable[..., None]) -> None:
    """Each call of the method that returns is followed by one of the hook, with the same arguments."""
    if (original := getattr(owner, method, None)) is None:
        return
    hook = guarded(hook)

    @functools.wraps(original)
    def followed(*arguments: Any, **options: Any) -> Any:
        result = original(*arguments, **options)
        hook(*arguments, **options)
        return result

    setattr(owner, method, followed)


def _numbers(values: Mapping[str, Any], prefix: str) -> dict[str, float]:
    """Trackers also take images, tables and text, which have no place in a curve."""
    row = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            row.update(_numbers(value, f"{prefix}{key}/"))
            continue
        with contextlib.suppress(TypeError, ValueError, RuntimeError):
            if isinstance(number := value.item() if hasattr(value, "item") else value, (int, float)):
                row[f"{prefix}{key}"] = number
    return row
