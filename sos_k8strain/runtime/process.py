"""One rank's process, as the agent holds it."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import time
from collections.abc import Callable

from .failures import STACK_SIGNAL, last_stack
from .launching import Ends, start_interpreter
from .outlets import Outlets
from .polling import Peer, Turn
from .seat import Seat
from .wire import Frame, WireError, frame

_STACK_SECONDS = 0.1  # for a stuck rank to write down where it is


class RankProcess:
    """Publishes the rank's output, then its reports, in the order in which the rank made them."""

    def __init__(
        self, boot: str, seat: Seat, environ: dict[str, str], cwd: str | None, publish: Callable[[Frame], None]
    ) -> None:
        self.environ = {**environ, **seat.as_variable}
        self._boot = boot
        self._seat = seat
        self._cwd = cwd
        self._publish = publish
        self._executing = False
        self._awaited: set[int] = set()
        self._takes_signals = False
        self._stuck_at: float | None = None  # set from an interrupt until the cell stops
        self._asked_for_stack = False
        self._found_stuck = False
        self._outlets = Outlets(seat, publish)

        ours, theirs = socket.socketpair()
        lifeline, self._lifeline = os.pipe()
        self._control = Peer(ours)
        self.ends = Ends(theirs.detach(), self._outlets.stdout, self._outlets.stderr, lifeline)
        self.is_unborn = True  # commands wait in its socket meanwhile
        self.failed_to_start = False
        self.pid = 0

    def adopt(self, pid: int) -> None:
        """That process now has the ends."""
        self.pid, self.is_unborn = pid, False
        self.ends.close()

    def start_anew(self) -> None:
        try:
            self.adopt(start_interpreter(self._boot, "rank", self.ends, self.environ, self._cwd))
        except OSError as error:
            os.write(self.ends.stderr, f"The rank's process cannot be started: {error}\n".encode())
            self.adopt(0)
            self.failed_to_start = True

    @property
    def busy(self) -> bool:
        return self._executing or bool(self._awaited)

    def watch(self, turn: Turn, *, output: bool) -> None:
        if self._stuck_at is not None:
            self._press(turn, self._stuck_at)
        self._control.watch(turn, self._read_reports)
        if output:
            self._outlets.watch(turn)

    def send(self, command: Frame) -> None:
        if command.type == "execute":
            self._executing = True
            self._outlets.begin_cell()
        elif command.type == "ask":
            self._awaited.add(command.header["id"])
        self._control.send(command.pack())

    def interrupt(self, patience: float | None) -> None:
        """Stops the cell or the answer, or after `patience` seconds the process."""
        if self.is_unborn and self.busy:
            self.start_anew()  # rather than wait for the template's imports
        if self.busy and patience is not None:
            self._stuck_at = time.monotonic() + patience
        # An interpreter that is still starting would die of the signal, so it gets it when the cell begins.
        if self._takes_signals:
            self._signal(signal.SIGINT)

    def drain(self) -> None:
        self._outlets.drain()

    def dismiss(self) -> None:
        """A rank that is between cells exits tidily when its socket closes."""
        if self.busy:
            self.kill()
        self._control.close()

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def bury(self, code: int) -> None:
        """Reports the exit, and ends whatever the rank left running."""
        if self.is_unborn:
            self.adopt(0)
        self.kill()
        self._read_reports()
        self._outlets.drain()
        self._outlets.close()
        self._control.close()
        os.close(self._lifeline)
        name = signal.Signals(-code).name if -code in set(signal.Signals) else None
        has_stack = self._found_stuck or name in ("SIGSEGV", "SIGBUS", "SIGABRT", "SIGFPE", "SIGILL")
        stack = last_stack(self._seat) if has_stack else {}
        self._publish(frame("exited", code=code, signal=name, stuck=self._found_stuck, **stack))
        for command in self._awaited:
            self._publish(frame("reply", to=command, refusal="the rank's process ended before it answered"))

    def _press(self, turn: Turn, deadline: float) -> None:
        now = time.monotonic()
        if now >= deadline and (self._asked_for_stack or not self._takes_signals):
            self._stuck_at, self._found_stuck = None, True
            self.kill()
        elif now >= deadline:
            self._stuck_at, self._asked_for_stack = now + _STACK_SECONDS, True
            with contextlib.suppress(OSError):
                os.truncate(self._seat.stacks, 0)
                os.kill(self.pid, STACK_SIGNAL)
        if self._stuck_at is not None:
            turn.wake_by(self._stuck_at)

    def _signal(self, number: int) -> None:
        if self.pid:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)

    def _read_reports(self) -> None:
        try:
            for report in self._control.exchange():
                if report.type == "began":
                    self._takes_signals = True
                    if self._stuck_at is not None:
                        self._signal(signal.SIGINT)
                    self._publish(report)
                    continue
                if report.type == "done":
                    self._executing = False
                else:
                    self._awaited.discard(report.header.get("to", 0))
                self._takes_signals = self._asked_for_stack = False
                self._stuck_at = self._stuck_at if self.busy else None
                self._outlets.drain()
                self._publish(report)
        except WireError:
            self.kill()  # the cell's code wrote to our socket, so nothing more from it can be trusted
