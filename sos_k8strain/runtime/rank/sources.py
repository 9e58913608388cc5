"""Helps Python to find the user's code where we have put it."""

from __future__ import annotations

import functools
import linecache
import os
import re
import sys
from typing import Any

from ..protocol.paths import IMPORT_PATH_VARIABLE
from . import scripts
from .reporting import seat


def find_shipped_folders(workspace: str) -> None:
    """A folder of the notebook's machine that the code adds to sys.path lies, in a pod, below the workspace."""
    for_folders = sys.path_hooks[-1]

    def for_shipped_folders(path: str) -> Any:
        if not os.path.isabs(path):
            raise ImportError
        return for_folders(workspace + path)

    sys.path_hooks.append(for_shipped_folders)


def add_import_path(workspace: str) -> None:
    """In a pod, the folders that the notebook's Python starts with. Subprocesses get them too."""
    if folders := [workspace + each for each in os.environ.pop(IMPORT_PATH_VARIABLE, "").split(os.pathsep) if each]:
        sys.path[:0] = folders
        os.environ["PYTHONPATH"] = os.pathsep.join([os.environ["PYTHONPATH"], *folders])


def adjust(inspect: Any, cells: list[str]) -> None:
    """`inspect` looks for a class in its module's file, which is the current cell."""
    getfile = inspect.getfile

    @functools.wraps(getfile)
    def getfile_among_cells(object: Any) -> Any:
        if isinstance(object, type) and object.__module__ == "__main__":
            methods = {each.__code__.co_filename for each in vars(object).values() if inspect.isfunction(each)}
            statement = re.compile(rf"^\s*class\s+{re.escape(object.__name__)}\b", re.MULTILINE)
            files = [*cells, *scripts.registered(seat())]
            defining = [cell for cell in files if statement.search("".join(linecache.getlines(cell)))]
            if defining:
                return ([cell for cell in defining if cell in methods] or defining)[-1]
        return getfile(object)

    inspect.getfile = getfile_among_cells
