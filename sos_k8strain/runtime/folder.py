"""The agent's files: the working folder, the cells' code, and read-only copies of the user's paths."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import time
from collections.abc import Iterator

_SAMPLE = 100  # entries of a copy that are looked at after each cell; a folder meant for output has few


class PoolFolder:
    def __init__(self, root: str) -> None:
        self._root = root
        self._cells = os.path.join(root, "cells")
        self._copies = os.path.join(root, "inputs")
        self.work = os.path.join(root, "work")
        self._fingerprints: dict[str, int] = {}
        self._samples: dict[str, dict[str, tuple[int, int] | None]] = {}
        self.clear_for_run(keep=[])

    def write_cell(self, name: str, code: bytes) -> str:
        os.makedirs(self._cells, exist_ok=True)
        path = _inside(self._cells, name)
        with open(path, "wb") as file:
            file.write(code)
        return path

    def begin_copy(self, key: str) -> None:
        remove_tree(self._partial(key))
        os.makedirs(self._partial(key))

    def add_to_copy(self, key: str, pieces: list[tuple[str, int | None]], data: bytes) -> None:
        """Each piece is a folder (no size), or that many of `data`'s next bytes to append to a file."""
        rest = memoryview(data)
        for name, size in pieces:
            path = _inside(self._partial(key), name)
            if size is None:
                os.mkdir(path)
            else:
                with open(path, "ab") as file:
                    file.write(rest[:size])
                rest = rest[size:]

    def finish_copy(self, key: str) -> str:
        """Shows the copy under its final name only now that it is whole."""
        final = _inside(self._copies, key)
        remove_tree(final)
        os.rename(self._partial(key), final)
        for folder, _, files in os.walk(final, topdown=False):
            for name in files:
                os.chmod(os.path.join(folder, name), 0o444)
            os.chmod(folder, 0o555)
        sample = list(itertools.islice(_entries(final), _SAMPLE))
        earlier = time.time() - 2  # file times are coarse, and a cell may write within the same tick
        for path in sample:
            os.utime(path, (earlier, earlier))
        self._samples[key] = {path: _mark(path) for path in sample}
        self._fingerprints[key] = _fingerprint(final)
        return final

    def changed_copies(self) -> list[str]:
        """Modes do not stop root, which is the user in most images."""
        return [key for key, mark in self._fingerprints.items() if _fingerprint(_inside(self._copies, key)) != mark]

    def notice_writes(self) -> bool:
        """Quick enough for every cell, so it may miss a write deep in a large copy. Tells of each copy once."""
        written = [key for key, marks in self._samples.items() if any(_mark(path) != marks[path] for path in marks)]
        for key in written:
            del self._samples[key]
        return bool(written)

    def clear_for_run(self, keep: list[str]) -> None:
        for folder in (self._copies, self.work):  # a cell may have removed them
            os.makedirs(folder, exist_ok=True)
        remove_tree(self._cells)
        self._fingerprints = {key: mark for key, mark in self._fingerprints.items() if key in keep}
        self._samples = {key: marks for key, marks in self._samples.items() if key in keep}
        for key in set(os.listdir(self._copies)).difference(keep):
            remove_tree(os.path.join(self._copies, key))

    def remove(self) -> None:
        remove_tree(self._root)

    def _partial(self, key: str) -> str:
        return _inside(self._copies, key + ".partial")


def remove_tree(root: str) -> None:
    """Removes what it can of a tree that may hold read-only folders."""
    for folder, _, _ in os.walk(root):
        with contextlib.suppress(OSError):
            os.chmod(folder, 0o700)
    shutil.rmtree(root, ignore_errors=True)


def _fingerprint(root: str) -> int:
    return hash(frozenset((path, _mark(path)) for path in _entries(root)))


def _entries(root: str) -> Iterator[str]:
    for folder, _, files in os.walk(root):
        yield folder
        yield from (os.path.join(folder, name) for name in files)


def _mark(path: str) -> tuple[int, int] | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def _inside(folder: str, name: str) -> str:
    path = os.path.normpath(os.path.join(folder, name))
    if not path.startswith(folder + os.sep):
        raise ValueError(f"{name!r} lies outside its folder")
    return path
