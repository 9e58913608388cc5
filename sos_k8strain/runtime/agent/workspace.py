"""The pod's picture of the notebook's machine: shipped files lie at their own paths, below one folder.

So a relative path, `..` included, means in a pod what it means beside the notebook.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable

from ..system.trees import bytecode_of, inside, mark, remove_tree


class Workspace:
    def __init__(self, root: str) -> None:
        self.root = root
        self._marks: dict[str, tuple[int, int] | None] = {}

    def folder_for(self, local: str) -> str:
        folder = os.path.normpath(self.root + local)
        os.makedirs(folder, exist_ok=True)
        return folder

    def place(self, source: str, withdrawn: Iterable[str]) -> None:
        """Moves the tree at `source` in, over what is there. Files that cells made are left alone."""
        for name in withdrawn:
            self._marks.pop(name, None)
            path = inside(self.root, name)
            with contextlib.suppress(OSError):
                os.unlink(path)
            _forget_bytecode(path)
            with contextlib.suppress(OSError):  # or what was a package would still import, as an empty one
                os.rmdir(os.path.join(os.path.dirname(path), "__pycache__"))
            with contextlib.suppress(OSError):
                os.rmdir(os.path.dirname(path))
        for folder, _, files in os.walk(source):
            os.makedirs(self.root + folder[len(source) :], exist_ok=True)
            for file in files:
                name = os.path.join(folder, file)[len(source) + 1 :]
                path = inside(self.root, name)
                os.replace(os.path.join(source, name), path)
                _forget_bytecode(path)
                self._marks[name] = mark(path)
        remove_tree(source)

    def changed(self) -> list[str]:
        """The shipped files that a cell has altered or removed."""
        return [name for name, known in self._marks.items() if mark(inside(self.root, name)) != known]


def _forget_bytecode(path: str) -> None:
    """Python would trust it after an edit that kept the size and came within a second."""
    for cached in bytecode_of(path):
        with contextlib.suppress(OSError):
            os.unlink(cached)
