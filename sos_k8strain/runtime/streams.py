"""Makes a rank's pipes behave as a terminal would: a line leaves when it ends, whoever wrote it."""

from __future__ import annotations

import contextlib
import io
import os
import sys
from collections.abc import Callable

from .reporting import flush_output

_LINE_BUFFERED = 1  # _IOLBF, in glibc, musl and macOS alike


def set_up() -> Callable[[], None]:
    """Returns a function that flushes everything, C's own buffers too."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True, encoding="utf-8", errors="backslashreplace")
    if isinstance(sys.stderr, io.TextIOWrapper):
        sys.stderr.reconfigure(encoding="utf-8", errors="backslashreplace")
    os.environ.setdefault("PYTHONUNBUFFERED", "1")  # for the Pythons that a cell starts
    with contextlib.suppress(ImportError, OSError, ValueError, AttributeError):
        import ctypes

        libc = ctypes.CDLL(None)
        stdout = ctypes.c_void_p.in_dll(libc, "__stdoutp" if sys.platform == "darwin" else "stdout")
        libc.setvbuf(stdout, None, _LINE_BUFFERED, ctypes.c_size_t(0))

        def flush() -> None:
            flush_output()
            libc.fflush(stdout)

        return flush
    return flush_output
