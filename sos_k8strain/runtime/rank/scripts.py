"""What a script needs in a rank, whether `%launch` or `k8strain run` started it."""

from __future__ import annotations

import contextlib
import functools
import linecache
import os
import re
from typing import Any

from ..protocol.rank_context import Seat
from .import_hooks import after_import
from .reporting import seat

_ABSOLUTE_PATH = re.compile(r"(?:^|(?<==))/.+")


def in_this_pod(argument: str) -> str:
    """A file of the notebook's machine that was named by its absolute path lies below the workspace."""

    def moved(found: re.Match[str]) -> str:
        shipped = seat().workspace + found[0]
        return shipped if os.path.exists(shipped) and not os.path.exists(found[0]) else found[0]

    return _ABSOLUTE_PATH.sub(moved, argument)


def register(path: str) -> None:
    """Its lines then count as places, as a cell's do. The agent reads this too, for a rank that is stuck or dead."""
    with open(seat().scripts, "ab") as file:
        file.write(os.fsencode(path) + b"\0")


def registered(place: Seat) -> list[str]:
    with contextlib.suppress(OSError), open(place.scripts, "rb") as file:
        return os.fsdecode(file.read()).split("\0")[:-1]
    return []


def let_errors_through() -> None:
    """Hydra would print a script's exception and exit, and the cell would fail with no more than an exit code."""

    def ask_for_them(_: object) -> None:
        os.environ.setdefault("HYDRA_FULL_ERROR", "1")

    after_import("hydra", ask_for_them)


def report_own_file(copy: str, original: str) -> None:
    """`k8strain run` runs a copy with no header. Hydra asks `inspect` where a function is, and looks beside that."""
    import inspect

    lines = linecache.getlines(copy)
    linecache.cache[original] = sum(map(len, lines)), None, lines, original
    getfile = inspect.getfile

    @functools.wraps(getfile)
    def getfile_of_the_script(object: Any) -> Any:
        file = getfile(object)
        return original if file == copy else file

    inspect.getfile = getfile_of_the_script
