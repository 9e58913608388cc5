"""Python's built-in types, where JSON has no form for them or a slow one."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sized
from pathlib import Path
from typing import Any, TypeVar

from .errors import CodecError, MissingLibrary, require
from .format import Builders, Encoded, expect
from .reader import Reader
from .writer import Writer

builds = Builders()
_Keyed = TypeVar("_Keyed", bound=Sized)


def write(writer: Writer, value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        return write_dict(writer, value)
    if kind is tuple:
        return writer.node("py.tuple", writer.items(value))
    if kind in (set, frozenset):
        writer.check_space(2 * len(value))
        can_sort = set(map(type, value)) in ({str}, {int}, {bytes})  # so that equal sets give equal bytes
        return writer.node(f"py.{kind.__name__}", writer.items(sorted(value) if can_sort else value))
    if kind is str:
        writer.check_space(len(value))
        text = value.encode(errors="surrogatepass")
        return writer.node("py.str", writer.blob(len(text), lambda: text))
    if kind in (bytes, bytearray):
        return writer.node(f"py.{kind.__name__}", writer.blob(len(value), lambda: value))
    if kind is int:
        size = value.bit_length() // 8 + 1
        return writer.node("py.int", writer.blob(size, lambda: value.to_bytes(size, "little", signed=True)))
    if kind is complex:
        return writer.node("py.complex", value.real, value.imag)
    if kind is range:
        return writer.node("py.range", *map(writer.tree, (value.start, value.stop, value.step)))
    assert kind is Encoded
    return writer.node("py.encoded", writer.blob(len(value.data), lambda: value.data), write_dict(writer, value.paths))


def write_dict(writer: Writer, mapping: Mapping[Any, Any]) -> Any:
    writer.check_space(4 * len(mapping))
    return writer.node("py.dict", writer.items(mapping.keys()), writer.items(mapping.values()))


def set_attributes(target: Any, attributes: dict[Any, Any]) -> Any:
    """For objects that carry extras, such as a state_dict's `_metadata`. None of them may hide a method."""
    expect(all(type(name) is str and not hasattr(type(target), name) for name in attributes))
    vars(target).update(attributes)
    return target


def _with_every_key(built: _Keyed, keys: list[Any]) -> _Keyed:
    if len(built) != len(keys):  # two NaNs, say, or two paths with one copy
        raise CodecError("it has keys or members that would be equal there. Send them as a list")
    return built


@builds("dict", list, list)
def _dict(reader: Reader, keys: list[Any], values: list[Any]) -> dict[Any, Any]:
    expect(len(keys) == len(values))
    return _with_every_key(dict(zip(keys, values)), keys)


@builds("tuple", list)
def _tuple(reader: Reader, items: list[Any]) -> tuple[Any, ...]:
    return tuple(items)


@builds("set", list)
def _set(reader: Reader, items: list[Any]) -> set[Any]:
    return _with_every_key(set(items), items)


@builds("frozenset", list)
def _frozenset(reader: Reader, items: list[Any]) -> frozenset[Any]:
    return _with_every_key(frozenset(items), items)


@builds("floats", memoryview)
def _floats(reader: Reader, blob: memoryview) -> Any:
    return blob.cast("d").tolist()


@builds("str", memoryview)
def _str(reader: Reader, blob: memoryview) -> str:
    return str(blob, "utf-8", "surrogatepass")


@builds("bytes", memoryview)
def _bytes(reader: Reader, blob: memoryview) -> bytes:
    return bytes(blob)


@builds("bytearray", memoryview)
def _bytearray(reader: Reader, blob: memoryview) -> bytearray:
    return bytearray(blob)


@builds("int", memoryview)
def _int(reader: Reader, blob: memoryview) -> int:
    return int.from_bytes(blob, "little", signed=True)


@builds("complex", float, float)
def _complex(reader: Reader, real: float, imaginary: float) -> complex:
    return complex(real, imaginary)


@builds("range", int, int, int)
def _range(reader: Reader, start: int, stop: int, step: int) -> range:
    return range(start, stop, step)


@builds("path", str)
def _path(reader: Reader, text: str) -> Path:
    return Path(reader.paths.get(text, text))


@builds("encoded", memoryview, dict)
def _encoded(reader: Reader, data: memoryview, paths: dict[str, str]) -> Any:
    return reader.read_nested(data, paths)


@builds("number", str, (int, float, complex))
def _numpy_number(reader: Reader, dtype: str, number: complex) -> Any:
    """It is built here, not in the NumPy part, because it must arrive where there is no NumPy."""
    expect(re.fullmatch("b1|[iu][1248]|f[248]|c8|c16", dtype))
    try:
        return require("numpy").dtype(dtype).type(number)
    except MissingLibrary:
        return number
