"""The agent's logs: the pod's own, and the copy of a run's that is kept in its `%output`."""

from __future__ import annotations

import contextlib
import datetime
import os
import sys
from collections.abc import Callable

from . import farewell
from .lines import Labeller
from .trees import write_text

KEPT_FOLDER = ".k8strain"
RECORD_FILE = "run.json"
OLDER_SUFFIX = ".1"
_ROTATE_BYTES = 16 << 20


def kept_stem(pod: str, attempt: int) -> str:
    return f"{pod}.{attempt:03}"


def stamped(text: str) -> str:
    """With the time before each line, as Kubernetes serves a log."""
    stamp = datetime.datetime.now(datetime.timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%f000Z ")
    return stamp + text[:-1].replace("\n", "\n" + stamp) + text[-1:]


class LogFile:
    """A full disk costs the log, never the training."""

    def __init__(self, path: str, *, rotates: bool) -> None:
        self._path = path
        self._rotates = rotates
        self._is_mid_line = False

    def write(self, text: str) -> None:
        lines = stamped(text).partition(" ")[2] if self._is_mid_line else stamped(text)
        with contextlib.suppress(OSError):
            if self._rotates and not self._is_mid_line and os.path.getsize(self._path) > _ROTATE_BYTES:
                os.replace(self._path, self._path + OLDER_SUFFIX)
        self._is_mid_line = not text.endswith("\n")
        with contextlib.suppress(OSError), open(self._path, "ab") as file:
            file.write(lines.encode())


def write_to_stdout(text: str) -> None:
    with contextlib.suppress(OSError):
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()


class Logbook:
    def __init__(self, write: Callable[[str], None]) -> None:
        self._write = write
        self._labeller = Labeller()
        self._kept: LogFile | None = None
        self._kept_farewell = ""

    @property
    def keeps(self) -> bool:
        return self._kept is not None

    def begin_run(self, run: str) -> None:
        self.flush(everything=True)
        self._kept = None
        self._write(farewell.mark(run=run))

    def keep_in(self, folder: str, stem: str, run: str, record: str) -> None:
        """Raises OSError if nothing can be written there."""
        self._replace(os.path.join(folder, RECORD_FILE), record)
        self._kept = LogFile(os.path.join(folder, f"{stem}.log"), rotates=False)
        self._kept.write(farewell.mark(run=run))
        self._kept_farewell = os.path.join(folder, f"{stem}.end")

    def add(self, label: str, data: bytes) -> None:
        self._labeller.feed(label, data)

    def flush(self, *, everything: bool = False) -> None:
        if text := self._labeller.take(everything=everything):
            self._write(text)
            if self._kept:
                self._kept.write(text)

    def keep_farewell(self, text: str) -> None:
        self.flush(everything=True)
        with contextlib.suppress(OSError):
            self._replace(self._kept_farewell, stamped(text))

    def withdraw_farewell(self) -> None:
        """If the pod dies in this cell, the last one's results must not pass for it."""
        if self._kept:
            with contextlib.suppress(OSError):
                os.unlink(self._kept_farewell)

    def end(self, text: str) -> None:
        self.flush(everything=True)
        self._write(text)

    @staticmethod
    def _replace(path: str, text: str) -> None:
        partial = f"{path}.{os.urandom(4).hex()}"  # pods may share the folder
        write_text(partial, text)
        os.replace(partial, path)
