"""Values that `%get` brought in. The kernel keeps them encoded, for every rank of this and later runs."""

import os
import secrets
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sos_k8strain.core.errors import CellError, TransferError
from sos_k8strain.runtime.codec import CodecError, decode
from sos_k8strain.runtime.codec.variables import EncodedValue, pack
from sos_k8strain.runtime.protocol.commands import Bind, Provide
from sos_k8strain.runtime.protocol.wire import INLINE_LIMIT
from sos_k8strain.session.base.call import Call
from sos_k8strain.session.pool.pool import Pool
from sos_k8strain.session.transfer.scanning import scan_all
from sos_k8strain.session.transfer.staging import stage_paths, stage_value

_LONGEST_STRINGS = 8192


@dataclass(frozen=True, eq=False)
class Input:
    """Compared by identity, because getting an equal value again must undo what a cell did to the name."""

    encoded: EncodedValue | None  # None unbinds the name
    key: str = ""  # of its copy in the pods, if it is large; equal values share it


@dataclass(frozen=True)
class Delivery:
    """Inputs whose content is in the pods, ready to be bound in ranks."""

    inputs: Mapping[str, Input]
    commands: Mapping[str, list[Bind | Provide]]  # by pod
    copies: frozenset[str]

    def followed_by(self, commands: list[Bind | Provide]) -> "Delivery":
        return Delivery(self.inputs, {pod: own + commands for pod, own in self.commands.items()}, self.copies)


NOTHING = Delivery({}, {}, frozenset())


class Inputs:
    """An input that is refused unbinds its name, so that no old value passes for it and no later run trips on it."""

    def __init__(self) -> None:
        self._values: dict[str, Input] = {}

    @property
    def names(self) -> list[str]:
        return [name for name, value in self._values.items() if value.encoded]

    @property
    def encoded(self) -> dict[str, EncodedValue]:
        return {name: value.encoded for name, value in self._values.items() if value.encoded}

    @property
    def refused(self) -> list[str]:
        return [name for name, value in self._values.items() if not value.encoded]

    @property
    def strings(self) -> dict[str, list[str]]:
        """Those that are a string, or a list of them. No value with a node is read, as that could import a library."""
        small = {name: each for name, each in self.encoded.items() if len(each.data) <= _LONGEST_STRINGS}
        values = {name: _plain(each) for name, each in small.items() if b'{"' not in bytes(each.data)}
        lists: dict[str, list[Any]] = {
            name: value if isinstance(value, list) else [value] for name, value in values.items()
        }
        return {name: items for name, items in lists.items() if all(isinstance(item, str) for item in items)}

    def accept(self, name: str, encoded: EncodedValue | None) -> None:
        old = self._values.get(name)
        self._values[name] = Input(None)
        if encoded:
            scan_all(encoded.paths, name)
            is_same = old and old.encoded and _are_equal(old.encoded.data, encoded.data)
            self._values[name] = Input(encoded, old.key if old and is_same else secrets.token_hex(8))

    def withdraw(self, name: str) -> None:
        """Ranks that have it keep it."""
        self._values.pop(name, None)

    def forget(self, names: Iterable[str]) -> None:
        self._values.update({name: Input(None) for name in names if name in self._values})

    def read_as_paths(self, required: Collection[str], optional: Collection[str] = ()) -> None:
        """Turns the strings in these inputs into Paths."""
        for name in dict.fromkeys((*required, *optional)):
            encoded = self._values.get(name, Input(None)).encoded
            if encoded is None and name in required:
                raise CellError(f"%paths names {name}, which no %get has brought. Add %get {name} as the first line.")
            if encoded and not encoded.paths:
                converted = pack(_as_paths(_plain(encoded), name), pickles=False)
                if absent := next((path for path in converted.paths.values() if not os.path.exists(path)), None):
                    raise CellError(f"%paths names {name}, but there is nothing at {absent}. Correct it, and %get it.")
                self.accept(name, converted)

    def newer_than(self, bound: Mapping[str, Input]) -> dict[str, Input]:
        return {name: value for name, value in self._values.items() if bound.get(name) is not value}

    def deliver(self, bound: Mapping[str, Input], pool: Pool, call: Call) -> Delivery:
        """Readies the inputs that ranks with these `bound` do not have yet."""
        inputs = self.newer_than(bound)
        commands: dict[str, list[Bind | Provide]] = {pod: [] for pod in pool.labels}
        copies: set[str] = set()
        for name, value in inputs.items():
            data, paths, *_ = value.encoded or EncodedValue(b"")
            try:
                contents = scan_all(paths, name)  # anew, so that a run sees the files as they are now
                places = stage_paths(pool, contents, name, call)
            except TransferError as refusal:
                self.forget([name])
                raise TransferError(f"{refusal} It is unset until you %get it again.") from None
            files = stage_value(pool, value.key, data, name, call) if len(data) > INLINE_LIMIT else {}
            copies.update([value.key], (content.key for content in contents.values()))
            if absent := next((source for literal, source in paths.items() if literal not in contents), None):
                call.screen.note(f"{name}: there is nothing at {absent}, so the ranks get that path unchanged.")
            for pod, queue in commands.items():
                origins = {place: paths[literal] for literal, place in places[pod].items()}
                body = b"" if files else bytes(data)
                queue.append(Bind(body=body, name=name, paths=places[pod], file=files.get(pod), origins=origins))
        pool.discard({bound[name].key for name in inputs if name in bound} - copies)
        return Delivery(inputs, commands, frozenset(copies))


def _are_equal(one: bytes | memoryview, other: bytes | memoryview) -> bool:
    """In pieces, because views compare byte by byte, which is slow."""
    pieces = (slice(at, at + INLINE_LIMIT) for at in range(0, len(one), INLINE_LIMIT))
    return len(one) == len(other) and all(bytes(one[piece]) == bytes(other[piece]) for piece in pieces)


def _plain(encoded: EncodedValue) -> object:
    """None for anything large or pickled, which is no path."""
    try:
        return decode(encoded.data) if len(encoded.data) <= INLINE_LIMIT else None
    except CodecError:
        return None


def _as_paths(value: object, name: str) -> object:
    if isinstance(value, str) and value.strip() and "://" not in value and "\0" not in value:
        return Path(value)
    if isinstance(value, list | tuple) and value:
        return type(value)(_as_paths(item, name) for item in value)
    if isinstance(value, dict) and value:
        return {key: _as_paths(item, name) for key, item in value.items()}
    raise CellError(f"%paths names {name}, which is not a local path as a string, nor a list of them. Correct it.")
