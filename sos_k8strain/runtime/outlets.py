"""The agent's ends of a rank's pipes: stdout, stderr, and the reports of `k8strain.log` and `display`."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import time
from collections.abc import Callable

from .polling import READ_SIZE, Turn
from .reporting import POST_MARK
from .seat import Seat
from .wire import Frame, FrameReader, WireError, frame

_POST = re.compile(rb"^" + POST_MARK + rb"(post-\w+)\n", re.MULTILINE)


class Outlets:
    def __init__(self, seat: Seat, publish: Callable[[Frame], None]) -> None:
        self._scratch = seat.scratch
        self._publish = publish
        self._began = time.monotonic()
        self._pipes: dict[str, int] = {}
        self._pipes["stdout"], self.stdout = os.pipe()
        self._pipes["stderr"], self.stderr = os.pipe()
        os.mkfifo(seat.reports)
        self._pipes["metrics"] = os.open(seat.reports, os.O_RDWR)  # as a writer too, so that it never ends
        for fd in self._pipes.values():
            os.set_blocking(fd, False)

    def watch(self, turn: Turn) -> None:
        for stream, fd in self._pipes.items():
            turn.when_ready(fd, functools.partial(self._read, stream))

    def drain(self, streams: tuple[str, ...] = ("stdout", "stderr", "metrics")) -> None:
        for stream in streams:
            # A pipe holds 1 MiB at most. The bound is for a child that goes on writing.
            for _ in range((1 << 20) // READ_SIZE):
                if self._read(stream) < READ_SIZE:
                    break

    def close(self) -> None:
        for fd in self._pipes.values():
            os.close(fd)
        self._pipes.clear()

    def _read(self, stream: str) -> int:
        if stream not in self._pipes:
            return 0
        try:
            data = os.read(self._pipes[stream], READ_SIZE)
        except BlockingIOError:
            return 0
        if not data:
            os.close(self._pipes.pop(stream))
        for index, part in enumerate(_POST.split(data) if stream == "metrics" else [data]):
            if index % 2:
                self._take_post(os.path.join(self._scratch, part.decode()))
            elif part:
                self._stamp(frame("output", part, stream=stream))
        return len(data)

    def _take_post(self, path: str) -> None:
        self.drain(("stdout", "stderr"))
        reader = FrameReader()
        with contextlib.suppress(OSError, WireError):
            with open(path, "rb") as file:
                reader.feed(file.read())
            os.unlink(path)
            if report := reader.pop():
                self._stamp(report)

    def _stamp(self, event: Frame) -> None:
        self._publish(event.with_fields(at=round(time.monotonic() - self._began, 4)))
