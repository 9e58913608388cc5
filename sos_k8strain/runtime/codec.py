"""Plain values as bytes. Decoding builds only data, so a pod cannot run code on the notebook's machine."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

VALUE_LIMIT = 16 << 20
_DEPTH_LIMIT = 100
_COLLECTIONS: dict[str, Callable[[Any], Any]] = {"tuple": tuple, "set": set, "frozenset": frozenset}


class CodecError(Exception):
    """Its text completes the sentence "x cannot travel: ..."."""


def encode(value: object, *, limit: int = VALUE_LIMIT, paths: set[str] | None = None) -> bytes:
    """Paths are allowed only when `paths` is given to collect them. The work is bounded by `limit`."""
    encoder = _Encoder(limit, paths)
    data = json.dumps(encoder.tree(value, 0), separators=(",", ":"), ensure_ascii=False).encode(errors="surrogatepass")
    if len(data) > limit:
        raise encoder.too_large()
    return data


def decode(data: bytes, paths: Mapping[str, str] | None = None) -> Any:
    """`paths` says where each encoded path's content lies here."""

    def build(node: dict[str, Any]) -> Any:
        ((tag, content),) = node.items()
        if tag == "dict":
            return dict(content)
        if tag == "int":
            return int(content, 16)
        if tag == "complex":
            return complex(*content)
        if tag == "bytes":
            return base64.b64decode(content)
        if tag == "path":
            return Path((paths or {}).get(content, content))
        return _COLLECTIONS[tag](content)

    try:
        return json.loads(data.decode(errors="surrogatepass"), object_hook=build)
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise CodecError(f"it arrived damaged ({error!r})") from None


class _Encoder:
    def __init__(self, limit: int, paths: set[str] | None) -> None:
        self._limit = limit
        self._least_size = 0
        self._paths = paths

    def too_large(self) -> CodecError:
        return CodecError(f"it is over the limit of {self._limit >> 20} MiB. Save it to a file and use the path")

    def tree(self, value: Any, depth: int) -> Any:
        if depth > _DEPTH_LIMIT:
            raise CodecError(f"it holds itself, or is nested more than {_DEPTH_LIMIT} deep")
        # Exact types only: a subclass would silently lose what makes it one.
        kind = type(value)
        if value is None or kind in (bool, float):
            return value
        if kind is int:
            self._spend(value.bit_length() // 4)
            return value if value.bit_length() < 64 else {"int": hex(value)}
        if kind is complex:
            return {"complex": [value.real, value.imag]}
        if kind in (str, bytes):
            self._spend(len(value))
            return value if kind is str else {"bytes": base64.b64encode(value).decode()}
        if kind in (list, tuple, set, frozenset):
            self._spend(2 * len(value))
            items = [self.tree(item, depth + 1) for item in value]
            return items if kind is list else {kind.__name__: items}
        if kind is dict:
            self._spend(2 * len(value))
            return {"dict": [[self.tree(key, depth + 1), self.tree(item, depth + 1)] for key, item in value.items()]}
        if issubclass(kind, Path) and self._paths is not None:
            self._paths.add(str(value))
            return {"path": str(value)}
        if _is_numpy_scalar(value):
            return self.tree(value.item(), depth + 1)
        raise CodecError(f"it {'holds' if depth else 'is'} a value of type {kind.__name__}. {_advice(kind)}")

    def _spend(self, size: int) -> None:
        self._least_size += size
        if self._least_size > self._limit:
            raise self.too_large()


def _is_numpy_scalar(value: Any) -> bool:
    is_scalar = any((base.__module__, base.__name__) == ("numpy", "generic") for base in type(value).__mro__)
    return is_scalar and value.dtype.kind in "biufcU" and value.dtype.char not in "gG"  # long doubles have no match


def _advice(kind: type) -> str:
    if issubclass(kind, Path):
        return "Paths only travel into ranks: send the file's content, or str(path)"
    for method, call in (("to_dict", ".to_dict()"), ("tolist", ".item() or .tolist()")):
        if hasattr(kind, method):
            return f"Convert it with {call}"
    return "Convert it to numbers, strings, bytes, None, lists, tuples, sets or dicts"
