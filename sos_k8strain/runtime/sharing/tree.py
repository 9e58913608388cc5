"""What lies below some of an agent's folders, and what has changed there since the last look."""

from __future__ import annotations

import os
import stat
import sys
import time
from collections.abc import Sequence
from typing import NamedTuple

from ..protocol.paths import KEPT_FOLDER
from ..protocol.sharing import Kind
from ..system.inotify import FolderWatch

_FILE_CLOCK = 5 if sys.platform == "linux" else time.CLOCK_REALTIME  # CLOCK_REALTIME_COARSE, which Python lacks


class Mark(NamedTuple):
    """Differs whenever the entry does."""

    kind: Kind
    size: int = 0
    modified: int = 0
    changed: int = 0
    inode: int = 0
    links: int = 1


def mark_of(path: str) -> Mark | None:
    """None also for a socket or a pipe."""
    try:
        status = os.lstat(path)
    except OSError:
        return None
    if stat.S_ISDIR(status.st_mode):
        return Mark("folder")
    if stat.S_ISLNK(status.st_mode):
        return Mark("link", changed=status.st_ctime_ns, inode=status.st_ino)
    if stat.S_ISREG(status.st_mode):
        return Mark("file", status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino, status.st_nlink)
    return None


def _inode_of(path: str) -> int:
    try:
        return os.lstat(path).st_ino
    except OSError:
        return 0


def await_next_tick(changed: int) -> None:
    """File times advance in steps of some milliseconds, so a second write within one could leave the same mark."""
    for _ in range(20):
        if time.clock_gettime_ns(_FILE_CLOCK) > changed:
            return
        time.sleep(0.001)


class FileTree:
    """Names are relative to `base`. Only the `roots` and what is below them count."""

    def __init__(self, base: str) -> None:
        self.base = base
        self.roots: Sequence[str] = []
        self.marks: dict[str, Mark] = {}
        self.polled: set[str] = set()  # looked at every time
        self._root_inodes: dict[str, int] = {}
        self._children: dict[str, set[str]] = {}
        self._watch = FolderWatch()

    def track(self, roots: Sequence[str]) -> None:
        for root in set(self.roots) - set(roots):
            self._visit(root, {}, exists=False)
            self._root_inodes.pop(root, None)
        self.roots, self.polled = roots, set()

    def refresh(self) -> dict[str, Mark | None]:
        """Returns the former mark of each name that has changed."""
        before: dict[str, Mark | None] = {}
        names = self._watch.take()
        for root in self.roots:  # nothing watches their parents
            inode, self._root_inodes[root] = self._root_inodes.get(root), _inode_of(f"{self.base}/{root}")
            if names is None or root in names or inode != self._root_inodes[root]:
                self._visit(root, before)
        for name in sorted({*(names or ()), *self.polled}):
            siblings = self._children.get(name.rpartition("/")[0])
            if siblings is not None and not self._is_ignored(name):
                self._visit(name, before)
                (siblings.add if name in self.marks else siblings.discard)(name)
        # An event tells of one of a file's hard links.
        if linked := {mark.inode for name in before if (mark := self.marks.get(name)) and mark.links > 1}:
            for name in [name for name, mark in self.marks.items() if mark.inode in linked]:
                self._visit(name, before)
        return before

    def close(self) -> None:
        """Each later look reads every folder."""
        self._watch.close()

    def _visit(self, top: str, before: dict[str, Mark | None], *, exists: bool = True) -> None:
        due = [(top, exists)]
        while due:
            name, exists = due.pop()
            new, old = mark_of(f"{self.base}/{name}") if exists else None, self.marks.pop(name, None)
            if new:
                self.marks[name] = new
            if new != old:
                before.setdefault(name, old)
            known, present = self._children.pop(name, set()), set()
            if new and new.kind == "folder":
                present = self._children[name] = self._list(name)
            due += [(child, child in present) for child in known | present]

    def _list(self, folder: str) -> set[str]:
        self._watch.add(path := f"{self.base}/{folder}", folder)  # first, so that no new entry is missed
        try:
            return {name for entry in os.listdir(path) if not self._is_ignored(name := f"{folder}/{entry}")}
        except OSError:
            return set()

    def _is_ignored(self, name: str) -> bool:
        folder, _, entry = name.rpartition("/")
        return entry == "__pycache__" or (entry == KEPT_FOLDER and folder in self.roots)
