"""Takes what the kernel says of models and copies, and keeps it for the rank's children. Most ranks need no more."""

from __future__ import annotations

import contextlib
import os

from ...protocol.commands import Bind, Provide
from ...protocol.messages import Message, Parser
from ...protocol.wire import FrameReader
from ..reporting import seat

_COMMANDS: Parser[Message] = Parser(Bind, Provide)


def take(command: Bind | Provide) -> None:
    _apply(command)
    with contextlib.suppress(OSError), open(_record(), "ab") as file:  # a full disk must not end the rank
        file.write(command.pack())


def inherit() -> None:
    """In a child that was not forked."""
    reader = FrameReader()
    with contextlib.suppress(FileNotFoundError), open(_record(), "rb") as file:
        reader.feed(file.read())
    for frame in iter(reader.pop, None):
        _apply(_COMMANDS.parse(frame))


def _apply(command: Message | None) -> None:
    if isinstance(command, Provide):
        from . import hub_hooks

        hub_hooks.provide(command.mount, command.repository)
    elif isinstance(command, Bind):
        from . import adapters

        adapters.note_origins(command.origins)


def _record() -> str:
    return os.path.join(seat().scratch, "origins")
