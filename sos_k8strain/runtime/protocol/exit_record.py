"""What an agent leaves at the end of its log: where its run stood, and the last cell's events.

Kernels of later releases read this, so it has a version. docs/internals/protocol.md describes it.
"""

from __future__ import annotations

import base64
import hashlib
import hmac
import json
import os
import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

from .wire import FRAME_LIMIT, Frame, FrameReader, WireError

FORMAT_VERSION = 1
MARK = "#k8strain "  # every line that a rank printed starts with its label in brackets
_EVENTS_MARK = "#k8strain-events "
_SEALED_LIMIT = 2 << 20  # a node starts a new log file at 10 MiB, and serves only that one
_NONCE, _TAG = 16, 32


class ExitRecord(NamedTuple):
    state: dict[str, Any]
    events: list[Frame]


def mark(**fields: Any) -> str:
    return f"{MARK}{json.dumps({'format': FORMAT_VERSION, **fields})}\n"


def read_mark(line: str) -> dict[str, Any] | None:
    try:
        fields = json.loads(line[len(MARK) :]) if line.startswith(MARK) else None
    except (ValueError, RecursionError):
        return None
    return fields if isinstance(fields, dict) and fields.get("format") == FORMAT_VERSION else None


def write(state: dict[str, Any], events: list[bytes], endings: list[bytes], key: str) -> str:
    """Both come packed. The oldest events are dropped until all fit."""
    while len(packed := zlib.compress(b"".join((*events, *endings)), 1)) > _SEALED_LIMIT and events:
        events = events[(len(events) + 1) // 2 :]
    return f"{_EVENTS_MARK}{base64.b64encode(seal(packed, key)).decode()}\n{mark(**state)}"


def read(lines: Iterable[str], key: str) -> ExitRecord | None:
    """From a log's last lines. Without its key, or if it is damaged, it has no events."""
    state, sealed = None, ""
    for line in lines:
        if line.startswith(_EVENTS_MARK):
            sealed = line[len(_EVENTS_MARK) :]
        elif fields := read_mark(line):
            state = fields if "status" in fields else None
    return ExitRecord(state, _events(sealed, key)) if state else None


def _events(sealed: str, key: str) -> list[Frame]:
    reader = FrameReader()
    try:
        reader.feed(zlib.decompressobj().decompress(unseal(base64.b64decode(sealed), key), FRAME_LIMIT))
        return list(iter(reader.pop, None))
    except (ValueError, zlib.error, WireError):
        return []


def seal(data: bytes, key: str) -> bytes:
    """A saved variable may be a password, and sites copy pods' logs to places that many can read."""
    nonce = os.urandom(_NONCE)
    hidden = nonce + _masked(data, key, nonce)
    return hmac.digest(key.encode(), hidden, "sha256") + hidden


def unseal(sealed: bytes, key: str) -> bytes:
    tag, hidden = sealed[:_TAG], sealed[_TAG:]
    if not hmac.compare_digest(tag, hmac.digest(key.encode(), hidden, "sha256")):
        raise ValueError("wrong key")
    return _masked(hidden[_NONCE:], key, hidden[:_NONCE])


def _masked(data: bytes, key: str, nonce: bytes) -> bytes:
    # The standard library has no cipher. SHAKE's output for a key and a nonce is a sound key stream.
    stream = hashlib.shake_256(key.encode() + nonce).digest(len(data))
    return (int.from_bytes(data, "big") ^ int.from_bytes(stream, "big")).to_bytes(len(data), "big")
