"""How a rank tells its agent which of its output a training library wrote: such text holds no metrics.

The marks travel in the stream itself, so they keep their place and cost the writer no wait. Unicode reserves both
characters for a program's internal use.
"""

from __future__ import annotations

import re

BEGIN, END = "\ufdd0", "\ufdd1"
_BEGIN, _END = BEGIN.encode(), END.encode()
_MARK = re.compile(b"(%s|%s)" % (_BEGIN, _END))


class Splitter:
    """Takes the marks out of one stream."""

    def __init__(self) -> None:
        self._is_inside = False
        self._held = b""  # an unfinished character, which may be a mark

    def feed(self, data: bytes) -> list[tuple[bytes, bool]]:
        """The pieces, each with whether a library wrote it. Empty data ends the stream."""
        held = next((size for size in (2, 1) if data and (self._held + data[-2:]).endswith(_BEGIN[:size])), 0)
        data = self._held + data
        data, self._held = data[: len(data) - held], data[len(data) - held :]
        pieces: list[tuple[list[bytes], bool]] = []
        for part in _MARK.split(data) if _BEGIN[:2] in data else [data]:
            if part in (_BEGIN, _END):
                self._is_inside = part == _BEGIN
            elif part and pieces and pieces[-1][1] == self._is_inside:
                pieces[-1][0].append(part)
            elif part:
                pieces.append(([part], self._is_inside))
        return [(b"".join(parts), is_inside) for parts, is_inside in pieces]
