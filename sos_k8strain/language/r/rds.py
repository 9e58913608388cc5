"""The part of R's own file format that holds vectors, lists and attributes ("Serialization Formats" in R Internals).

Values go as files, not as source: R's parser misrounds decimals, reads the smallest hexadecimal numbers as zero, and
takes only 50 nested calls. Version 2 of the format is used because it spells out what version 3 abbreviates, as 1:10.
"""

import struct
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from sos_k8strain.runtime.codec import CodecError

DEPTH_LIMIT = 100
NA_INTEGER = -(2**31)  # logicals use it too
NA_DOUBLE_BITS = 0x7FF00000000007A2  # one of the NaNs


class Type(IntEnum):
    """As R's typeof(), with the format's numbers."""

    LOGICAL = 10
    INTEGER = 13
    DOUBLE = 14
    COMPLEX = 15
    CHARACTER = 16
    LIST = 19
    RAW = 24


@dataclass
class Vector:
    """`items` is a list of str or None for CHARACTER, of Vector or None (NULL) for LIST, and otherwise a 1-d array."""

    type: Type
    items: Any
    attributes: dict[str, "Vector"] = field(default_factory=dict)

    def attribute(self, name: str) -> list[Any] | None:
        return list(self.attributes[name].items) if name in self.attributes else None


def strings(items: Iterable[str | None]) -> Vector:
    return Vector(Type.CHARACTER, list(items))


def integers(items: Any) -> Vector:
    return Vector(Type.INTEGER, np.asarray(items, np.int32))


_HEADER = b"X\n" + struct.pack(">3i", 2, 0x030500, 0x020300)  # the format's version, the writer's, the oldest reader's
_DTYPES = {Type.LOGICAL: ">i4", Type.INTEGER: ">i4", Type.DOUBLE: ">f8", Type.COMPLEX: ">c16", Type.RAW: "u1"}
_SYMBOL, _PAIR, _STRING, _NULL, _REFERENCE = 1, 2, 9, 254, 255
_HAS_CLASS, _HAS_ATTRIBUTES, _HAS_TAG, _LATIN1, _UTF8 = 1 << 8, 1 << 9, 1 << 10, 1 << 14, 1 << 15
_WORD, _TWO_WORDS = struct.Struct(">i"), struct.Struct(">ii")
_NA_STRING = _TWO_WORDS.pack(_STRING, -1)
# What R calls latin1 it reads as Windows-1252.
_WINDOWS_1252 = {byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(0x80, 0xA0)}


def dump(vector: Vector | None) -> bytearray:
    data = bytearray(_HEADER)
    _dump(vector, data)
    return data


def _dump(vector: Vector | None, data: bytearray) -> None:
    if vector is None:
        data += _WORD.pack(_NULL)
        return
    flags = (_HAS_ATTRIBUTES if vector.attributes else 0) | (_HAS_CLASS if "class" in vector.attributes else 0)
    data += _TWO_WORDS.pack(vector.type | flags, len(vector.items))
    if vector.type is Type.LIST:
        for item in vector.items:
            _dump(item, data)
    elif vector.type is Type.CHARACTER:
        for text in vector.items:
            data += _NA_STRING if text is None else _dump_string(text)
    else:
        data += vector.items.astype(_DTYPES[vector.type]).tobytes()
    if vector.attributes:
        for name, value in vector.attributes.items():
            data += _TWO_WORDS.pack(_PAIR | _HAS_TAG, _SYMBOL) + _dump_string(name)
            _dump(value, data)
        data += _WORD.pack(_NULL)


def _dump_string(text: str) -> bytes:
    data = utf8(text)
    return _TWO_WORDS.pack(_STRING | _UTF8, len(data)) + data


def utf8(text: str) -> bytes:
    if "\0" in text:
        raise CodecError("R's strings cannot hold a NUL character. Convert it to bytes")
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise CodecError("it holds a string that is not valid Unicode. Convert it to bytes") from None


def load(data: bytes) -> Vector | None:
    try:
        return _Parser(data).vector()
    except UnicodeDecodeError:
        raise CodecError("it holds a string that is not valid UTF-8. Convert it with iconv() or charToRaw()") from None
    except (struct.error, ValueError, IndexError):
        raise CodecError("R left its file unfinished. Check that TMPDIR has free space, and try again") from None


class _Parser:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._position = len(_HEADER)
        self._symbols: list[str] = []

    def vector(self) -> Vector | None:
        flags = self._word()
        if flags == _NULL:
            return None
        vector = Vector(Type(flags & 0xFF), None)
        length = self._word()
        if vector.type is Type.LIST:
            vector.items = [self.vector() for _ in range(length)]
        elif vector.type is Type.CHARACTER:
            vector.items = self._strings(length)
        else:
            stored = np.frombuffer(self._data, _DTYPES[vector.type], length, self._position)
            vector.items = stored.astype(stored.dtype.newbyteorder("="))
            self._position += stored.nbytes
        while flags & _HAS_ATTRIBUTES and self._word() != _NULL:
            name = self._symbol()
            if value := self.vector():
                vector.attributes[name] = value
        return vector

    def _word(self) -> int:
        word: int = _WORD.unpack_from(self._data, self._position)[0]
        self._position += _WORD.size
        return word

    def _symbol(self) -> str:
        flags = self._word()
        if flags & 0xFF == _REFERENCE:
            return self._symbols[(flags >> 8) - 1]
        self._symbols.append(self._strings(1)[0] or "")
        return self._symbols[-1]

    def _strings(self, count: int) -> list[str | None]:
        texts: list[str | None] = []
        data, position = self._data, self._position
        for _ in range(count):
            flags, size = _TWO_WORDS.unpack_from(data, position)
            position += _TWO_WORDS.size
            if size < 0:
                texts.append(None)
                continue
            stored = data[position : position + size]
            texts.append(stored.decode("latin1").translate(_WINDOWS_1252) if flags & _LATIN1 else stored.decode())
            position += size
        self._position = position
        return texts
