"""Takes all that happens in a pod to those who need it: the kernel now, a kernel later, and the logs."""

from __future__ import annotations

import time

from ..protocol import exit_record
from ..protocol.timeouts import TIMEOUTS
from ..protocol.wire import Frame
from .event_buffer import EventLog
from .log_writer import Logbook
from .run_status import Ledger


class Chronicle:
    def __init__(self, logbook: Logbook) -> None:
        self.events = EventLog()
        self.ledger = Ledger()
        self.logbook = logbook
        self.commanded_at = 0.0

    def begin_run(self, run: str, ranks: list[int]) -> None:
        self.ledger.begin_run(run, ranks, self.events.newest)
        self.logbook.begin_run(run)

    def begin_cell(self, file: str, number: int) -> None:
        self.ledger.begin_cell(file, number, self.events.newest)
        self.logbook.withdraw_farewell()

    def add(self, event: Frame, label: str) -> None:
        if event.type == "usage":
            self._add_usage(event)
            return
        is_dismissal = event.type == "exited" and self.ledger.is_closed
        self.events.append(event, accounts=event.type != "reply" and not is_dismissal)
        if event.type == "output" and event.header["stream"] != "metrics":
            self.logbook.add(label, event.body)
        elif not is_dismissal and (failure := _failure_in(event)):
            self.logbook.add(label, failure.encode(errors="replace"))
        if self.ledger.hear(event) and self.logbook.keeps:
            self.logbook.keep_farewell(self._farewell(""))

    def recall(self) -> None:
        """The kernel that saw the endings may be gone, and they may have left the buffer since."""
        for event in self.ledger.samples.as_events():
            self.events.append(event, accounts=False)
        for event in self.ledger.endings:
            self.events.append(event)

    def end_run(self, status: str) -> None:
        was_running = self.ledger.state["status"] == "running"
        self.ledger.close(status)
        if was_running and self.logbook.keeps:
            self.logbook.keep_farewell(self._farewell(""))

    def end(self, key: str) -> None:
        self.logbook.end(self._farewell(key))

    def _add_usage(self, event: Frame) -> None:
        """Servers cannot tell when a cell is over, but a kernel that follows one keeps sending commands."""
        self.ledger.samples.add(event)
        if event.header["samples"][-1]["running"] or time.monotonic() - self.commanded_at < 2 * TIMEOUTS.heartbeat:
            self.events.offer(event)

    def _farewell(self, key: str) -> str:
        numbered = enumerate([*self.ledger.samples.as_events(), *self.ledger.endings], self.events.newest + 1)
        endings = [event.with_fields(seq=seq).pack() for seq, event in numbered]
        state = {name: value for name, value in self.ledger.state.items() if name != "usage"}  # a log splits long lines
        return exit_record.write(state, self.events.account_after(self.ledger.since), endings, key)


def _failure_in(event: Frame) -> str:
    """For the log, whose reader has no cell to show it."""
    fields = event.header
    if event.type not in ("done", "exited") or fields["cause"] in ("user", "failure"):
        return ""
    if fields["cause"] == "timeout":
        return "TimeoutError: the cell ran past its %timeout\n"
    if event.type == "exited":
        reason = ", out of memory" if fields["starved"] else ""
        return f"The process ended with {fields['signal'] or fields['code']}{reason}\n"
    return str(fields["error"]["traceback"]).rstrip() + "\n" if fields["error"] else ""
