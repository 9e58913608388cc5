"""Values as the history's columns hold them."""

import json
import zlib
from typing import Any


def plain(text: str) -> str:
    """PostgreSQL takes no NUL, and no database takes half of a surrogate pair."""
    return text.encode(errors="replace").decode().replace("\0", "\ufffd")


def as_json(value: Any) -> str:
    return plain(json.dumps(value, ensure_ascii=False, separators=(",", ":")))


def packed(text: str) -> bytes:
    return zlib.compress(text.encode(errors="replace"), 3)


def unpacked(data: bytes) -> str:
    try:
        return zlib.decompress(data).decode() if data else ""
    except zlib.error as error:
        raise ValueError(f"some of it is damaged ({error})") from None


def summary_in(data: bytes) -> dict[str, Any]:
    return dict(json.loads(unpacked(data) or "{}"))
