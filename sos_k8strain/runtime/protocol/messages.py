"""The base of all messages, and the step from a frame to the message in it."""

from typing import Generic, Optional, TypeVar

from .structs import MalformedError, Struct
from .wire import Frame, WireError

M = TypeVar("M", bound="Message")


class MalformedMessage(WireError):
    """The frame was whole, but its fields are not those of its type."""


class Message(Struct):
    """A subclass gives its `type` on the wire as a keyword of its class statement."""

    body: bytes = b""

    def pack(self) -> bytes:
        return Frame(self.to_json(), self.body).pack()


class Parser(Generic[M]):
    """Knows the messages that one side of a connection may send, so no other can come from it."""

    def __init__(self, *kinds: type[M]) -> None:
        self.kinds = kinds
        self._by_type: dict[str, list[type[M]]] = {}
        for kind in kinds:
            self._by_type.setdefault(kind.constants["type"], []).append(kind)

    def parse(self, frame: Frame) -> Optional[M]:
        """None for a message that it does not know, which may be a later release's. Raises MalformedMessage."""
        for kind in self._by_type.get(frame.type, ()):
            if kind.constants.items() <= frame.header.items():
                return parse_as(kind, frame)
        return None


def parse_as(kind: type[M], frame: Frame) -> M:
    try:
        return kind.from_json(frame.header, body=frame.body)
    except MalformedError as error:
        raise MalformedMessage(f"a malformed {frame.type[:40]!r} message ({error})") from None
