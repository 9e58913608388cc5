"""What a session needs from whoever shows a cell: a notebook or a terminal."""

from typing import Protocol


class Screen(Protocol):
    def write(self, stream: str, text: str) -> None:
        """Adds to the cell's `stdout` or `stderr`."""

    def note(self, text: str) -> None:
        """Says something of our own, apart from the cell's output."""

    def waiting(self, text: str | None) -> None:
        """Shows what the cell waits for, in place of the last such text. None takes it away."""


class NoScreen:
    """For work that happens outside any cell."""

    def write(self, stream: str, text: str) -> None:
        pass

    def note(self, text: str) -> None:
        pass

    def waiting(self, text: str | None) -> None:
        pass
