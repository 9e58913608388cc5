"""Makes a rank's pipes behave as a terminal would: a line leaves when it ends, whoever wrote it."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import sys
from typing import Any

from .reporting import flush_output

_LINE_BUFFERED = 1  # _IOLBF, in glibc, musl and macOS alike


def set_up() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True, encoding="utf-8", errors="backslashreplace")
    if isinstance(sys.stderr, io.TextIOWrapper):
        sys.stderr.reconfigure(encoding="utf-8", errors="backslashreplace")
    os.environ.setdefault("PYTHONUNBUFFERED", "1")  # for the Pythons that a cell starts
    if c_library := _c_library():
        libc, stdout = c_library
        libc.setvbuf(stdout, None, _LINE_BUFFERED, None)


def flush() -> None:
    flush_output()
    if c_library := _c_library():
        libc, stdout = c_library
        libc.fflush(stdout)


@functools.cache
def _c_library() -> tuple[Any, Any] | None:
    with contextlib.suppress(ImportError, OSError, ValueError):
        import ctypes

        libc = ctypes.CDLL(None)
        return libc, ctypes.c_void_p.in_dll(libc, "__stdoutp" if sys.platform == "darwin" else "stdout")
    return None
