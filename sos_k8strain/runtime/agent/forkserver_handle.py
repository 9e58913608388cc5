"""A fork server as the agent holds it: what it has loaded, and the spare forks that wait to become ranks."""

from __future__ import annotations

import contextlib
import functools
import os
import signal
import socket
from collections.abc import Mapping, Sequence

from ..protocol.children import BecomeRank, Fork, Forked, Preload, Preloaded
from ..protocol.messages import parse_as
from ..protocol.wire import WireError
from ..system.inotify import FolderWatch
from ..system.launching import ChildFds, start_interpreter
from ..system.polling import Peer, Turn
from ..system.trees import mark

_PRINTED_LIMIT = 16 << 10  # fits an empty pipe


class ForkServer:
    def __init__(self, boot: str, environ: Mapping[str, str], cwd: str) -> None:
        self.statements: list[str] = []  # those that it has been given
        self._effective: set[str] = set()  # those of them that loaded or set something
        self.late: list[str] = []
        self.reads: set[str] = set()
        self.late_reads: set[str] = set()
        self.names: Sequence[str] = []
        self.early_names: Sequence[str] = []  # those that are not there for late modules alone
        self.problem: str | None = None
        self.failed_late = False
        self.has_served = False  # since it last loaded something
        self._marks: dict[str, object] = {}
        self._watch = FolderWatch()
        self._loading: list[bool] = []  # for each request under way, whether it is for late modules
        self._spares: dict[Peer, int | None] = {}  # each one's process id, once it has been born
        self._last_rank: int | None = None
        self._paused = False

        ours, theirs = socket.socketpair()
        (self._stdout, stdout), (self._stderr, stderr), (parent_pipe, self._parent_pipe) = (
            os.pipe(),
            os.pipe(),
            os.pipe(),
        )
        self._control = Peer(ours)
        self._printed = {self._stdout: b"", self._stderr: b""}
        for fd in self._printed:
            os.set_blocking(fd, False)
        child_fds = ChildFds(theirs.detach(), stdout, stderr, parent_pipe)
        try:
            self._pid = start_interpreter(boot, "forkserver", child_fds, environ, cwd)
        except OSError as error:
            self.problem = f"the fork server did not start ({error})"
        child_fds.close()

    @property
    def is_ready(self) -> bool:
        return not (self._loading or self.problem)

    @property
    def binding_statements(self) -> set[str]:
        """Those that a run must have too. Until a statement has run, it may load anything."""
        have_run = all(self._loading) and not self.problem  # late modules may still be under way
        return self._effective if have_run else set(self.statements)

    def load(self, statements: Sequence[str], late: Sequence[str] = ()) -> None:
        self._drop_spares()
        self.has_served = False
        self.statements += statements
        self.late += late
        self._loading.append(bool(late))
        self._control.send(Preload(statements=[*statements, *(f"import {name}" for name in late)]).pack())

    def has_changed_files(self) -> bool:
        """Looking at each of transformers' thousands of files would take a tenth of a re-run."""
        return self._watch.take() != set() and any(mark(file) != known for file, known in self._marks.items())

    def keep_spares(self, count: int) -> None:
        while self.is_ready and len(self._spares) < count:
            ours, theirs = socket.socketpair()
            self._control.send_with(Fork(fds=1, like=self._last_rank).pack(), [theirs.fileno()])
            theirs.close()
            self._spares[Peer(ours)] = None

    def make_rank(self, child_fds: ChildFds, environ: Mapping[str, str]) -> int | None:
        """The process id of the spare that took the place, if one was there."""
        for spare in list(self._spares):
            self._hear_spare(spare)
            if pid := self._spares.get(spare):
                del self._spares[spare]
                for source, target in ((self._stdout, child_fds.stdout), (self._stderr, child_fds.stderr)):
                    os.write(target, self._printed[source])  # as the imports would have printed it there
                order = BecomeRank(fds=len(child_fds), environ=environ, reads=sorted(self.late_reads), late=self.late)
                spare.send_with(order.pack(), child_fds)
                spare.close()
                self.has_served, self._last_rank = True, pid
                return pid
        return None

    def pause(self, paused: bool) -> None:
        """While a cell runs, the cores are the cell's."""
        paused = paused and bool(self._loading)
        if paused != self._paused and not self.problem:
            self._paused = paused
            with contextlib.suppress(OSError):
                os.kill(self._pid, signal.SIGSTOP if paused else signal.SIGCONT)

    def watch(self, turn: Turn) -> None:
        if self.problem:
            return
        self._control.watch(turn, self._hear)
        for fd in self._printed:
            turn.when_ready(fd, functools.partial(self._read_printed, fd))
        for spare in self._spares:
            spare.watch(turn, functools.partial(self._hear_spare, spare))

    def close(self) -> None:
        """Closing the parent pipe kills it."""
        self.problem = self.problem or "the fork server was replaced"
        self._drop_spares()
        self._control.close()
        self._watch.close()
        for fd in (*self._printed, self._parent_pipe):
            os.close(fd)
        self._printed = {}

    def _hear(self) -> None:
        with contextlib.suppress(WireError):
            for frame in self._control.exchange():
                self._take_report(parse_as(Preloaded, frame))
        if self._control.closed:
            self.failed_late |= not self.problem and self._loading[:1] == [True]
            self.problem = self.problem or "the fork server's process ended"

    def _take_report(self, report: Preloaded) -> None:
        is_late = self._loading.pop(0)
        self._effective.update(() if is_late else report.effective)
        self.reads.update(report.reads)
        self.late_reads.update(report.reads if is_late else ())
        self.failed_late |= is_late and not self.problem and bool(report.problem)
        self.early_names = self.early_names if is_late else report.names
        self.names, self.problem = report.names, self.problem or report.problem
        for folder in {os.path.dirname(file) for file in report.files if file not in self._marks}:
            self._watch.add(folder, folder)  # before the marks, so that no change falls between the two
        self._marks = {file: self._marks.get(file) or mark(file) for file in report.files}
        for fd in self._printed:
            self._read_printed(fd)

    def _hear_spare(self, spare: Peer) -> None:
        if spare not in self._spares:
            return
        for frame in spare.exchange():
            self._spares[spare] = parse_as(Forked, frame).pid
        if spare.closed and not self._spares.pop(spare):
            self.problem = self.problem or "the fork server could not be forked"

    def _read_printed(self, fd: int) -> None:
        if fd in self._printed:
            with contextlib.suppress(BlockingIOError):
                self._printed[fd] = (self._printed[fd] + os.read(fd, 1 << 16))[:_PRINTED_LIMIT]

    def _drop_spares(self) -> None:
        while self._spares:
            self._spares.popitem()[0].close()
