"""Builds a value from bytes that nobody vouches for, using only the parts' fixed tables of constructors."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from .errors import CodecError, MissingLibrary
from .format import HEAD, MARK, expect, load_part

_NESTING_LIMIT = 8
_GROWTH_LIMIT = 64


class Reader:
    def __init__(
        self, data: memoryview, paths: Mapping[str, str], pickles: bool, tensors_as_arrays: bool, nesting: int = 0
    ) -> None:
        mark, tree_size = HEAD.unpack_from(data)
        expect(mark == MARK and HEAD.size + tree_size <= len(data))
        self.paths = paths
        self.pickles = pickles
        self.tensors_as_arrays = tensors_as_arrays
        self._nesting = nesting
        self._tree = data[HEAD.size : HEAD.size + tree_size]
        self._blobs = data[HEAD.size + tree_size :]
        self._unread = len(self._blobs)
        self._allowance = _GROWTH_LIMIT * len(data)

    def read(self) -> Any:
        text = str(self._tree, "utf-8", "surrogatepass")
        try:
            value = json.loads(text, object_hook=self._build)
        except MissingLibrary as error:
            # A frame's arrays are built before the frame, but installing NumPy alone would not help.
            if error.library == "numpy" and '{"pandas.' in text:
                raise MissingLibrary("pandas") from None
            raise
        expect(self._unread == 0)
        return value

    def read_nested(self, data: memoryview, paths: Mapping[str, str]) -> Any:
        if self._nesting >= _NESTING_LIMIT:
            raise CodecError(f"it is wrapped more than {_NESTING_LIMIT} times over. Send the value itself")
        return Reader(data, paths, self.pickles, self.tensors_as_arrays, self._nesting + 1).read()

    def reserve(self, size: int) -> None:
        """Comes before any allocation whose size the data states but does not fill."""
        self._allowance -= size
        expect(self._allowance >= 0)

    def _build(self, node: dict[str, Any]) -> Any:
        ((tag, arguments),) = node.items()
        part, _, name = tag.partition(".")
        builder, kinds = load_part(part).builds.by_name[name]
        expect(type(arguments) is list and len(arguments) == len(kinds))
        for position, kind in enumerate(kinds):
            if kind is memoryview:
                arguments[position] = self._blob(arguments[position])
            elif not isinstance(arguments[position], kind):
                raise TypeError(f"argument {position} of {tag}")
        return builder(self, *arguments)

    def _blob(self, place: Any) -> memoryview:
        expect(type(place) is list)
        offset, size = place
        # Counting what is read stops many nodes from each copying the same bytes.
        expect(type(offset) is type(size) is int and 0 <= size <= self._unread)
        expect(0 <= offset <= len(self._blobs) - size)
        self._unread -= size
        return self._blobs[offset : offset + size]
