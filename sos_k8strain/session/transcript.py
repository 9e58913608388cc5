"""A run's output on its way to the screen: labelled, and sent in batches."""

import time

from sos_k8strain.model import phrases
from sos_k8strain.model.screen import Screen
from sos_k8strain.runtime.lines import Labeller

_BATCH_SECONDS = 0.05  # SoS relays about 1,000 messages a second, so a message per line would hold up a cell


class Transcript:
    """Output that comes between cells is held for the next, because SoS shows nothing meanwhile."""

    def __init__(self, labelled: bool) -> None:
        self._labelled = labelled
        self._streams = {"stdout": Labeller(), "stderr": Labeller()}
        self._gaps: dict[str, None] = {}
        self._shown_at = 0.0

    def add(self, label: str, stream: str, data: bytes) -> None:
        self._streams[stream].feed(label if self._labelled else "", data)

    def add_gap(self, pod: str) -> None:
        self._gaps[pod] = None

    def show(self, screen: Screen, *, everything: bool = False) -> None:
        if not everything and time.monotonic() - self._shown_at < _BATCH_SECONDS:
            return
        for stream, labeller in self._streams.items():
            if text := labeller.take(everything=everything):
                screen.write(stream, text)
                self._shown_at = time.monotonic()
        if self._gaps:
            pods = phrases.listing(self._gaps)
            screen.note(f"Some output of {pods} is missing here: more piled up than a pod keeps while nobody reads.")
            self._gaps.clear()
