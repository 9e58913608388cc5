"""The storage worker's process, as the agent holds it. It starts with the first command about data."""

from __future__ import annotations

import contextlib
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable

from ..protocol.messages import parse_as
from ..protocol.requests import Reply
from ..protocol.storage import Release, StorageAnswer, StorageCommand
from ..system.launching import kill_group_on_close
from ..system.polling import Peer, Turn


class StorageHandle:
    def __init__(self, boot: str, publish: Callable[[Reply], None]) -> None:
        self._boot = boot
        self._publish = publish
        self._control: Peer | None = None
        self._awaited: set[int] = set()
        self._pid = 0
        self._parent_pipe = -1

    def send(self, command: StorageCommand[StorageAnswer]) -> None:
        try:
            self._control = self._control or self._start()
        except OSError as error:
            self._publish(Reply(to=command.id, error=f"no process could be started: {error}"))
            return
        self._awaited.add(command.id)
        self._control.send(command.pack())

    def begin_run(self, run: str) -> None:
        if self._control:
            self._control.send(Release(run=run).pack())

    def watch(self, turn: Turn) -> None:
        if self._control:
            self._control.watch(turn, self._read)

    def finish(self, is_out_of_time: Callable[[], bool]) -> None:
        """Lets it send the last of the output."""
        if self._control:
            self._control.close()
            with contextlib.suppress(ChildProcessError):
                while not os.waitpid(self._pid, os.WNOHANG)[0] and not is_out_of_time():
                    time.sleep(0.005)

    def _start(self) -> Peer:
        ours, theirs = socket.socketpair()
        parent_pipe, self._parent_pipe = os.pipe()
        try:
            process = subprocess.Popen(
                [sys.executable, self._boot, "storage", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=(theirs.fileno(), parent_pipe),
                start_new_session=True,
            )
            process.returncode, self._pid = 0, process.pid  # the agent reaps all of its children itself
            kill_group_on_close(parent_pipe, process.pid)
        finally:
            theirs.close()
            os.close(parent_pipe)
        return Peer(ours)

    def _read(self) -> None:
        assert self._control is not None
        for frame in self._control.exchange():
            reply = parse_as(Reply, frame)
            self._awaited.discard(reply.to)
            self._publish(reply)
        if self._control.closed:
            self._control = None
            os.close(self._parent_pipe)
            while self._awaited:
                problem = "the process that copies data was ended, perhaps for lack of memory"
                self._publish(Reply.of(StorageAnswer(problem=problem), self._awaited.pop()))
