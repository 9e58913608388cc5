"""Stored values as people read them. The templates escape what these return."""

import json
import re
import time
from collections.abc import Callable, Mapping
from typing import Any

from sos_k8strain.core import phrases
from sos_k8strain.core.ansi import strip_escapes

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f]")
_UNITS: dict[str, Callable[[float], str]] = {
    "cores": lambda amount: f"{amount:,.2f}".rstrip("0").rstrip("."),
    "bytes": phrases.size,
    "bytes/s": lambda amount: f"{phrases.size(amount)}/s",
    "%": lambda amount: f"{amount:.0%}",
}


def value(stored: object, digits: int = 6) -> str:
    if isinstance(stored, float):
        return f"{stored:.{digits}g}"
    return stored if isinstance(stored, str) else json.dumps(stored, ensure_ascii=False)


def flattened(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A table within it, such as `environ`, gives a row for each of its names."""
    rows: dict[str, Any] = {}
    for name, each in stored.items():
        is_a_table = isinstance(each, Mapping) and each
        rows |= {f"{name}.{key}": inner for key, inner in flattened(each).items()} if is_a_table else {name: each}
    return rows


def uncoloured(text: str) -> str:
    return _CONTROL_CHARACTERS.sub("", strip_escapes(text))


FILTERS: dict[str, Callable[..., object]] = {
    "amount": lambda amount, unit: _UNITS[unit](amount),
    "counted": phrases.count,
    "duration": lambda seconds: f"{seconds:.1f}s" if seconds < 10 else phrases.duration(seconds),
    "excerpt": phrases.excerpt,
    "flattened": flattened,
    "moment": lambda seconds: time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds)),
    "uncoloured": uncoloured,
    "value": value,
}
