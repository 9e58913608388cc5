"""Has a spare fork copy, while it waits, the shared pages that the last rank wrote to.

A fork's first write to a page copies it, and in Python even a use of an object is a write. That is nearly half of a
small Trainer cell's time. Copying changes no content, so a wrong guess only costs memory.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import re
import select
import socket
from collections.abc import Iterator

_MOST_BYTES = 96 << 20
_LARGEST_MAPPING = 1 << 30  # a larger one is a reservation, with little in it
_POPULATE_WRITE = 23  # for madvise, since Linux 5.14
# In the last byte of a page's entry in /proc/PID/pagemap.
_PRESENT, _EXCLUSIVE = 0x80, 0x01
_SHARED = bytes(byte & (_PRESENT | _EXCLUSIVE) == _PRESENT for byte in range(256))
_COPIED = bytes(byte & (_PRESENT | _EXCLUSIVE) == _PRESENT | _EXCLUSIVE for byte in range(256))


def copy_like(pid: int, until: socket.socket) -> None:
    """Stops as soon as there is something to read."""
    news, left = select.poll(), _MOST_BYTES
    news.register(until, select.POLLIN)
    with contextlib.suppress(ImportError, OSError), contextlib.ExitStack() as stack:
        import ctypes

        madvise = ctypes.CDLL(None).madvise
        madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
        ours, theirs = (stack.enter_context(open(f"/proc/{each}/pagemap", "rb", 0)).fileno() for each in ("self", pid))
        for start, size in _writable_mappings():
            if news.poll(0):
                return
            wanted = _pages(ours, start, size, _SHARED) & _pages(theirs, start, size, _COPIED)
            for run in re.finditer(b"\1+", wanted.to_bytes(size // mmap.PAGESIZE, "little")):
                length = len(run[0]) * mmap.PAGESIZE
                left -= length
                if left < 0 or news.poll(0) or madvise(start + run.start() * mmap.PAGESIZE, length, _POPULATE_WRITE):
                    return


def _writable_mappings() -> Iterator[tuple[int, int]]:
    with open("/proc/self/maps", "rb") as file:
        found = re.findall(rb"(?m)^(\w+)-(\w+) rw-p", file.read())
    for start, end in ((int(start, 16), int(end, 16)) for start, end in found):
        if end - start <= _LARGEST_MAPPING:
            yield start, end - start


def _pages(pagemap: int, start: int, size: int, state: bytes) -> int:
    """A byte for each page, which is 1 if the page is in that state."""
    entries = os.pread(pagemap, size // mmap.PAGESIZE * 8, start // mmap.PAGESIZE * 8)
    return int.from_bytes(entries[7::8].translate(state), "little")
