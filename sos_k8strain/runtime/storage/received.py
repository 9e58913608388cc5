"""The files that other pods have sent into an uploaded folder. The agent lists them, for the uploader."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterable
from typing import NamedTuple

# In place of a size and a time, for a file that the agent removes here.
DELETED = (-1, 0)
OUTDATED = (-2, 0)  # its later version could not be copied


class Arrival(NamedTuple):
    name: str
    size: int
    modified: int
    pod: int  # the one that wrote it, and so uploads it


def note_arrivals(folder: str, arrivals: Iterable[Arrival]) -> None:
    """Before the files get their names."""
    with open(f"{folder}.received", "a", encoding="ascii") as file:
        file.writelines(json.dumps(each) + "\n" for each in arrivals)


class Arrivals:
    def __init__(self, folder: str) -> None:
        self._path = f"{folder}.received"
        self._offset = 0
        self.by_name: dict[str, Arrival] = {}

    def among(self, marks: dict[str, tuple[int, int]]) -> list[Arrival]:
        """Those that are as they arrived. The marks must have been taken before this is called."""
        with contextlib.suppress(FileNotFoundError), open(self._path, "rb") as file:
            file.seek(self._offset)
            for line in (line for line in file if line.endswith(b"\n")):
                self._offset += len(line)
                with contextlib.suppress(ValueError):  # cut short by a full disk
                    arrival = Arrival(*json.loads(line))
                    self.by_name[arrival.name] = arrival
        return [each for name, mark in marks.items() if (each := self.by_name.get(name)) and each[1:3] == mark]

    def is_another_pod_s_to_remove(self, name: str, *, was_uploaded_here: bool) -> bool:
        """That pod waits until what replaces the file is in the store."""
        mark = self.by_name[name][1:3] if name in self.by_name else None
        return mark == OUTDATED or (mark == DELETED and not was_uploaded_here)

    def forget_removal(self, name: str) -> None:
        if name in self.by_name and self.by_name[name].size < 0:
            del self.by_name[name]

    def clear(self) -> None:
        self._offset, self.by_name = 0, {}
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._path)
