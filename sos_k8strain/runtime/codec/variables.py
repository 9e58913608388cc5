"""Takes a value out of a Python namespace, and puts one in. Ranks, SoS and Python3 kernels all use this."""

from __future__ import annotations

import contextlib
import mmap
import os
import types
from collections.abc import Mapping
from typing import Any, NamedTuple

from . import VALUE_LIMIT, CodecError, decode, encode, encode_parts


class EncodedValue(NamedTuple):
    data: bytes | memoryview
    paths: Mapping[str, str] = types.MappingProxyType({})  # each path in the value, and the absolute path it means
    pickles: bool = False  # whether the receiver may unpickle
    file: str | None = None  # on this machine, that holds `data`; whoever is told of it removes it


class NotSet(CodecError):
    pass


def look_up(namespace: dict[str, Any], expression: str) -> Any:
    if expression.isidentifier():
        if expression not in namespace:
            raise NotSet("there is no such variable")
        return namespace[expression]
    try:
        return eval(expression, namespace)
    except Exception as error:
        raise CodecError(f"it gives {type(error).__name__}: {str(error)[:300]}") from None


def pack(value: object, *, pickles: bool, limit: int = VALUE_LIMIT, from_devices: bool = True) -> EncodedValue:
    paths: set[str] = set()
    data = encode(value, limit=limit, paths=paths, pickles=pickles, from_devices=from_devices)
    return EncodedValue(data, _absolute(paths), pickles)


def pack_or_write(value: object, file: str, *, pickles: bool, inline_limit: int = 0) -> EncodedValue:
    """A value beyond the limit goes to the file straight from its own memory, and the result has no `data`."""
    paths: set[str] = set()
    parts = encode_parts(value, paths=paths, pickles=pickles)
    if sum(memoryview(part).nbytes for part in parts) <= inline_limit:
        return EncodedValue(b"".join(parts), _absolute(paths), pickles)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(file)  # rather than overwrite what someone has mapped
    with open(file, "wb") as output:
        output.writelines(parts)
    return EncodedValue(b"", _absolute(paths), pickles, file)


def mapped(file: str) -> memoryview:
    """A file's content, without a copy. It stays readable once the file is removed."""
    with open(file, "rb") as source:
        return memoryview(mmap.mmap(source.fileno(), 0, access=mmap.ACCESS_READ))


def _absolute(paths: set[str]) -> dict[str, str]:
    return {path: os.path.abspath(os.path.expanduser(path)) for path in paths}


def bind(namespace: dict[str, Any], name: str, encoded: EncodedValue) -> None:
    """`by_rank.loss` becomes an attribute of `by_rank`, so that it is spelled as it was asked for."""
    unbind(namespace, name)
    value = decode(encoded.data, encoded.paths, pickles=encoded.pickles)
    owner, _, attribute = name.rpartition(".")
    if owner and type(namespace.get(owner)) is not types.SimpleNamespace:
        namespace[owner] = types.SimpleNamespace()
    (vars(namespace[owner]) if owner else namespace)[attribute] = value


def unbind(namespace: dict[str, Any], name: str) -> None:
    owner, _, attribute = name.rpartition(".")
    if not owner:
        namespace.pop(name, None)
    elif type(namespace.get(owner)) is types.SimpleNamespace:
        vars(namespace[owner]).pop(attribute, None)
