"""A two-way byte stream to one agent."""

from typing import Protocol


class Stream(Protocol):
    """Used by one thread. It raises OSError when it breaks, ends, or blocks for `TIMEOUTS.silence`."""

    def fileno(self) -> int: ...

    def has_buffered(self) -> bool:
        """Whether there is something to receive that polling `fileno` would not show."""

    def receive(self) -> bytes:
        """May be empty, where all that arrived was the transport's own."""

    def send(self, data: bytes) -> None: ...

    def close(self) -> None: ...
