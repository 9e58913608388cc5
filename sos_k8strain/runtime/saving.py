"""The lead's small values, sent with the end of each cell so that they outlive the pods."""

from __future__ import annotations

import contextlib
from typing import Any

from .codec import CodecError, encode

SAVED_EACH = 64 << 10
SAVED_IN_ALL = 1 << 20


def save_values(namespace: dict[str, Any]) -> dict[str, bytes]:
    saved = {}
    room = SAVED_IN_ALL
    # Where room runs out, numbers and then the newest names are the likeliest results.
    newest_first = list(namespace.items())[::-1]
    for name, value in sorted(newest_first, key=lambda item: type(item[1]) not in (bool, int, float)):
        if isinstance(name, str) and not name.startswith("__"):
            with contextlib.suppress(CodecError, RuntimeError):  # a thread may change a value as we read it
                saved[name] = encode(value, limit=min(SAVED_EACH, room - len(name)))
                room -= len(name) + len(saved[name])
    return saved
