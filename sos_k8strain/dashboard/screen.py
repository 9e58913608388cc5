"""Keeps the end of what a cell shows, for a page to read from another thread."""

import re

from sos_k8strain.core.screen import Display, NoScreen
from sos_k8strain.dashboard.logs import TAIL_LENGTH

_NOTES_LENGTH = 4000
_HEADLINE = re.compile(r"Run ([a-z0-9-]+): ")


class BufferedScreen(NoScreen):
    def __init__(self) -> None:
        self.run: str | None = None  # read from its headline, since a session takes a supervised run only at its end
        self.output = ""
        self.notes = ""  # what no run's log holds
        self.waiting_for: str | None = None

    def write(self, stream: str, text: str) -> None:
        self.output = (self.output + text)[-TAIL_LENGTH:]

    def note(self, text: str) -> None:
        if headline := _HEADLINE.match(text):
            self.run = headline[1]
        self._add_note(text)

    def waiting(self, text: str | None) -> None:
        self.waiting_for = text

    def display(self, display: Display) -> None:
        if text := display.forms.get("text/plain"):
            self._add_note(str(text))

    def _add_note(self, text: str) -> None:
        self.notes = f"{self.notes}{text}\n"[-_NOTES_LENGTH:]
