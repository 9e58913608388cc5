"""The agent's logs: the pod's own, and the copy of a run's that is kept in its `%output`."""

from __future__ import annotations

import contextlib
import datetime
import os
import sys
from collections.abc import Callable

from ..protocol import exit_record
from ..protocol.paths import OLDER_SUFFIX, RECORD_FILE
from ..system.background import BackgroundTasks
from ..system.lines import Labeller
from ..system.trees import replace_text

_ROTATE_BYTES = 16 << 20
_LAST_WRITE_SECONDS = 3.0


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


class LogWriter:
    def __init__(self, write: Callable[[str], None]) -> None:
        self._write = write
        self._labeller = Labeller()
        self._tasks = BackgroundTasks()
        self._kept: LogFile | None = None
        self._kept_exit_record = ""
        self._is_remote = False
        self._unkept: list[str] = []  # held back while the disk is behind
        self._unkept_size = 0

    @property
    def keeps(self) -> bool:
        return self._kept is not None

    def begin_run(self, run: str) -> None:
        self.flush(everything=True)
        self._kept = None
        self._write(exit_record.mark(exit_record.RunStart(run=run)))

    def keep_in(self, folder: str, stem: str, run: str, record: str, *, is_remote: bool) -> None:
        """Raises OSError if nothing can be written there."""
        replace_text(os.path.join(folder, RECORD_FILE), record)
        self._kept, self._is_remote = LogFile(os.path.join(folder, f"{stem}.log"), rotates=False), is_remote
        self._kept.write(exit_record.mark(exit_record.RunStart(run=run)))
        self._kept_exit_record = os.path.join(folder, f"{stem}.end")

    def add(self, label: str, data: bytes) -> None:
        self._labeller.feed(label, data)

    def flush(self, *, everything: bool = False) -> None:
        if text := self._labeller.take(everything=everything):
            self._write(text)
        if self._kept and text and self._unkept_size < _ROTATE_BYTES:
            self._unkept.append(text)
            self._unkept_size += len(text)
        if self._kept and self._unkept and (everything or self._tasks.is_idle):
            gap = "[Some output is missing here, because this disk fell behind.]\n" * (
                self._unkept_size >= _ROTATE_BYTES
            )
            self._keep(self._kept.write, "".join(self._unkept) + gap)
            self._unkept, self._unkept_size = [], 0

    def keep_exit_record(self, text: str) -> None:
        self.flush(everything=True)
        self._keep(replace_text, self._kept_exit_record, stamped(text))

    def withdraw_exit_record(self) -> None:
        """If the pod dies in this cell, the last one's results must not pass for it."""
        if self._kept:
            self._keep(os.unlink, self._kept_exit_record)

    def settle(self) -> None:
        """Waits a moment for the kept copy to be written."""
        self.flush(everything=True)
        self._tasks.finish(_LAST_WRITE_SECONDS)

    def end(self, text: str) -> None:
        self.flush(everything=True)
        self._write(text)

    def _keep(self, write: Callable[..., object], *arguments: str) -> None:
        def attempt() -> None:
            with contextlib.suppress(OSError):
                write(*arguments)

        # The pod's own disk is written at once, because the kernel reads it as soon as a cell has ended.
        if self._is_remote:
            self._tasks.add(attempt)
        else:
            attempt()
