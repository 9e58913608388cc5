"""Which names in a set of folders may have changed, as Linux tells. Elsewhere, and past its limits, any may have."""

from __future__ import annotations

import contextlib
import errno
import os
import struct
from typing import Any

_MODIFY, _ATTRIB, _CLOSE_WRITE, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = (1 << bit for bit in (1, 2, 3, 6, 7, 8, 9))
_OVERFLOW, _IGNORED = 1 << 14, 1 << 15
_EVENTS = _MODIFY | _ATTRIB | _CLOSE_WRITE | _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE
_HEAD = struct.Struct("iIII")


class FolderWatch:
    def __init__(self) -> None:
        self._fd = -1
        self._libc: Any = None
        self._folders: dict[int, str] = {}
        self._unclosed: set[str] = set()  # writes through a memory map raise no event
        with contextlib.suppress(ImportError, OSError, AttributeError):
            import ctypes

            self._errno, self._libc = ctypes.get_errno, ctypes.CDLL(None, use_errno=True)
            self._fd = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)

    def add(self, path: str, name: str) -> None:
        """Its entries are reported as `name`/ENTRY."""
        if self._fd < 0:
            return
        if (watch := self._libc.inotify_add_watch(self._fd, os.fsencode(path), _EVENTS)) >= 0:
            self._folders[watch] = name
        elif self._errno() not in (errno.ENOENT, errno.EACCES):  # the user's watches have run out, and others need them
            self.close()

    def close(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)
            self._fd = -1

    def take(self) -> set[str] | None:
        """The names since the last call, or None if they are not known."""
        if self._fd < 0:
            return None
        names, is_complete = set(self._unclosed), True
        with contextlib.suppress(BlockingIOError):
            while data := os.read(self._fd, 1 << 16):
                at = 0
                while at < len(data):
                    watch, mask, _, size = _HEAD.unpack_from(data, at)
                    entry = os.fsdecode(data[at + _HEAD.size : (at := at + _HEAD.size + size)].rstrip(b"\0"))
                    is_complete &= not mask & _OVERFLOW
                    if folder := self._folders.pop(watch, None) if mask & _IGNORED else self._folders.get(watch):
                        names.add(name := f"{folder}/{entry}" if entry else folder)
                        if mask & _MODIFY:
                            self._unclosed.add(name)
                        elif mask & (_CLOSE_WRITE | _MOVED_FROM | _DELETE):
                            self._unclosed.discard(name)
        if not is_complete:
            self._unclosed.clear()
        return names if is_complete else None
