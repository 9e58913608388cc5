"""Frames, as kernel, agent and ranks exchange them. docs/internals/protocol.md says what they mean."""

from __future__ import annotations

import json
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

PROTOCOL = 1
FRAME_LIMIT = 32 << 20
INLINE_LIMIT = 256 << 10  # a larger value goes as a file, in pieces, so that no agent has to hold it
HELLO_LIMIT = 4096  # all that is read from a caller who has not shown the token
ADDRESS_VARIABLE = "_K8STRAIN_ADDRESS"  # the pod's, which its agent tells whoever peeks

_SIZES = struct.Struct(">II")
_ENCODER = json.JSONEncoder(separators=(",", ":"), default=lambda struct: struct.to_json())


class WireError(Exception):
    """The other end broke the protocol, so the connection cannot be used further."""


class Frame(NamedTuple):
    """Only this package looks inside one. All other code has it parsed into a message."""

    header: dict[str, Any]
    body: bytes = b""

    @property
    def type(self) -> str:
        return str(self.header["type"])

    def pack(self) -> bytes:
        header = _ENCODER.encode(self.header).encode()
        return b"".join((_SIZES.pack(len(header), len(self.body)), header, self.body))


class FrameReader:
    """Turns bytes, cut anywhere, back into frames."""

    def __init__(self, limit: int = FRAME_LIMIT) -> None:
        self.limit = limit
        self._buffer = bytearray()

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def pop(self) -> Frame | None:
        """The next whole frame, if there is one. An oversized frame is refused on its first eight bytes."""
        if len(self._buffer) < _SIZES.size:
            return None
        header_size, body_size = _SIZES.unpack_from(self._buffer)
        if header_size + body_size > self.limit:
            raise WireError(f"a frame of {header_size + body_size} bytes is over the limit of {self.limit}")
        body_start = _SIZES.size + header_size
        end = body_start + body_size
        if len(self._buffer) < end:
            return None
        try:
            header = json.loads(self._buffer[_SIZES.size : body_start])
        except (ValueError, RecursionError) as error:
            raise WireError(f"a frame's header is not JSON: {error}") from None
        if not isinstance(header, dict) or not isinstance(header.get("type"), str):
            raise WireError("a frame's header has no type")
        body = bytes(self._buffer[body_start:end])
        del self._buffer[:end]
        return Frame(header, body)


def read_frame(read: Callable[[int], bytes]) -> Frame:
    """Takes no byte beyond the frame."""
    reader = FrameReader()
    reader.feed(sizes := read(_SIZES.size))
    if len(sizes) == _SIZES.size and not reader.pop():  # which refuses one that is too large
        reader.feed(read(sum(_SIZES.unpack(sizes))))
    if frame := reader.pop():
        return frame
    raise WireError("the connection was closed")
