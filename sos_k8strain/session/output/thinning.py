"""Keeps a flood of output from freezing the browser and bloating the notebook."""

import time

from sos_k8strain.core import phrases

BURST_LINES = 3000
BURST_CHARACTERS = 400_000  # two streams of this stay under Jupyter's own limit, which would drop output unseen
_REFILL_SECONDS = 300.0  # so ten lines a second are never thinned
_TAIL_SECONDS = 2.0
_TAIL_LINES = 3
_ENDING_LINES = 50
_KEPT_CHARACTERS = 10_000


class Thinner:
    """One stream of one cell. Past its allowance it shows a few of the newest lines now and then, and the last."""

    def __init__(self) -> None:
        self._allowance = 1.0  # as a share of a burst
        self._refilled_at = self._tail_shown_at = time.monotonic()
        self._pause = _TAIL_SECONDS
        self._held = ""  # the end of what was not shown
        self._held_lines = self._held_characters = 0
        self._line_is_open = False

    def feed(self, text: str) -> str:
        now = time.monotonic()
        self._allowance = min(self._allowance + (now - self._refilled_at) / _REFILL_SECONDS, 1.0)
        self._refilled_at = now
        shown = "" if self._held else text[: self._room(text)]
        self._allowance -= max(shown.count("\n") / BURST_LINES, len(shown) / BURST_CHARACTERS)
        if rest := text[len(shown) :]:
            self._tail_shown_at = self._tail_shown_at if self._held else now
            self._held = (self._held + rest[-_KEPT_CHARACTERS:])[-_KEPT_CHARACTERS:]
            self._held_lines += rest.count("\n")
            self._held_characters += len(rest)
        self._line_is_open = not shown.endswith("\n") if shown else self._line_is_open
        return shown

    def tail(self, *, last: bool) -> str:
        if not self._held or not (last or time.monotonic() - self._tail_shown_at >= self._pause):
            return ""
        shown = "".join(self._held.splitlines(keepends=True)[-(_ENDING_LINES if last else _TAIL_LINES) :])
        if len(shown) < self._held_characters:
            if len(shown) == _KEPT_CHARACTERS and "\n" in shown[:-1]:
                shown = shown.partition("\n")[2]  # not half a line
            lines = self._held_lines - shown.count("\n")
            what = (
                phrases.count(lines, "line")
                if lines
                else phrases.count(self._held_characters - len(shown), "character")
            )
            shown = "\n" * self._line_is_open + f"[... {what} not shown here; %logs has the whole log ...]\n{shown}"
            self._pause = min(self._pause * 1.2, 60.0)
        self._held, self._held_lines, self._held_characters = "", 0, 0
        self._line_is_open = not shown.endswith("\n")
        return shown

    def _room(self, text: str) -> int:
        lines, characters = int(self._allowance * BURST_LINES), int(self._allowance * BURST_CHARACTERS)
        if len(text) <= characters and text.count("\n") <= lines:
            return len(text)
        pieces = text[: max(characters, 0)].split("\n", max(lines, 0))
        return sum(len(piece) + 1 for piece in pieces[:-1])
