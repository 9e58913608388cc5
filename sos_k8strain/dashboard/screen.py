"""Keeps the end of what a cell shows, for a page to read from another thread."""

import re

from sos_k8strain.core.screen import Display, NoScreen
from sos_k8strain.dashboard.logs import TAIL_LENGTH

_REMARKS_LENGTH = 4000
_HEADLINE = re.compile(r"Run ([a-z0-9-]+): ")


class KeptScreen(NoScreen):
    def __init__(self) -> None:
        self.run: str | None = None  # read from its headline, since a session takes a supervised run only at its end
        self.output = ""
        self.remarks = ""  # what no run's log holds
        self.waiting_for: str | None = None

    def write(self, stream: str, text: str) -> None:
        self.output = (self.output + text)[-TAIL_LENGTH:]

    def note(self, text: str) -> None:
        if headline := _HEADLINE.match(text):
            self.run = headline[1]
        self._remark(text)

    def waiting(self, text: str | None) -> None:
        self.waiting_for = text

    def display(self, display: Display) -> None:
        if text := display.forms.get("text/plain"):
            self._remark(str(text))

    def _remark(self, text: str) -> None:
        self.remarks = f"{self.remarks}{text}\n"[-_REMARKS_LENGTH:]
