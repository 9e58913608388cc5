"""One rank's process, as the agent holds it."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable

from .polling import READ_SIZE, Peer, Turn
from .wire import Frame, WireError, frame

_BOOT = os.path.join(os.path.dirname(__file__), "boot.py")


class RankProcess:
    """Publishes the rank's output, then its reports, in the order in which the rank made them."""

    def __init__(self, environ: dict[str, str], publish: Callable[[Frame], None]) -> None:
        self.busy = False
        self._publish = publish
        self._in_cell = False
        self._stuck_at: float | None = None  # set from an interrupt until the cell stops
        self._found_stuck = False
        self._awaited: set[int] = set()
        self._pipes: dict[str, int] = {}

        ours, theirs = socket.socketpair()
        self._pipes["stdout"], stdout = os.pipe()
        self._pipes["stderr"], stderr = os.pipe()
        lifeline, self._lifeline = os.pipe()
        self._process = subprocess.Popen(
            [sys.executable, _BOOT, "rank", str(theirs.fileno())],
            env=environ,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            pass_fds=(theirs.fileno(), lifeline),
            start_new_session=True,
        )
        self.pid = self._process.pid
        _kill_group_on_close(lifeline, self.pid)
        for fd in (theirs.detach(), stdout, stderr, lifeline):
            os.close(fd)
        for fd in self._pipes.values():
            os.set_blocking(fd, False)
        self._control = Peer(ours)

    def watch(self, turn: Turn, *, output: bool) -> None:
        if self._stuck_at is not None and time.monotonic() >= self._stuck_at:
            self._stuck_at, self._found_stuck = None, True
            self.kill()
        if self._stuck_at is not None:
            turn.wake_by(self._stuck_at)
        self._control.watch(turn, self._read_reports)
        for stream, fd in self._pipes.items() if output else ():
            turn.when_ready(fd, functools.partial(self._read_output, stream))

    def send(self, command: Frame) -> None:
        if command.type == "execute":
            self.busy = True
        elif command.type == "fetch":
            self._awaited.add(command.header["id"])
        self._control.send(command.pack())

    def interrupt(self, patience: float) -> None:
        """Stops the cell, or after `patience` seconds the process."""
        if self.busy:
            self._stuck_at = time.monotonic() + patience
        # An interpreter that is still starting would die of the signal, so it gets it when the cell begins.
        if self._in_cell:
            self._signal(signal.SIGINT)

    def dismiss(self) -> None:
        """A rank that is between cells exits tidily when its socket closes."""
        if self.busy:
            self.kill()
        self._control.close()

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def bury(self, code: int) -> None:
        """Reports the exit, and ends whatever the rank left running."""
        self._process.returncode = code
        self.kill()
        self._read_reports()
        self._drain_output()
        self._control.close()
        for fd in (*self._pipes.values(), self._lifeline):
            os.close(fd)
        self._pipes.clear()
        name = signal.Signals(-code).name if -code in set(signal.Signals) else None
        self._publish(frame("exited", code=code, signal=name, stuck=self._found_stuck))
        for command in self._awaited:
            self._publish(frame("reply", to=command, refusal="the rank's process ended before it answered"))

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)

    def _read_reports(self) -> None:
        try:
            for report in self._control.exchange():
                if report.type == "began":
                    self._in_cell = True
                    if self._stuck_at is not None:
                        self._signal(signal.SIGINT)
                elif report.type == "done":
                    self.busy = self._in_cell = False
                    self._stuck_at = None
                    self._drain_output()
                elif report.type == "reply":
                    self._awaited.discard(report.header["to"])
                self._publish(report)
        except WireError:
            self.kill()  # the cell's code wrote to our socket, so nothing more from it can be trusted

    def _drain_output(self) -> None:
        for stream in list(self._pipes):
            # A pipe holds 1 MiB at most. The bound is for a child that goes on writing.
            for _ in range((1 << 20) // READ_SIZE):
                if self._read_output(stream) < READ_SIZE:
                    break

    def _read_output(self, stream: str) -> int:
        if stream not in self._pipes:
            return 0
        try:
            data = os.read(self._pipes[stream], READ_SIZE)
        except BlockingIOError:
            return 0
        if data:
            self._publish(frame("output", data, stream=stream))
        else:
            os.close(self._pipes.pop(stream))
        return len(data)


def _kill_group_on_close(read_end: int, group: int) -> None:
    """Has Linux kill the group when the pipe's writer goes, so that no rank outlives a killed agent."""
    if sys.platform == "linux":
        fcntl.fcntl(read_end, fcntl.F_SETOWN, -group)
        fcntl.fcntl(read_end, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(read_end, fcntl.F_SETFL, os.O_ASYNC)
