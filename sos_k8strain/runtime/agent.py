"""The agent: a pod's first process. It runs ranks for the kernel, and ends itself when idle."""

from __future__ import annotations

import argparse
import contextlib
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from typing import Any

from . import machine
from .crew import Crew
from .events import EventLog
from .folder import PoolFolder
from .gate import Gate
from .lines import Labeller
from .polling import Turn
from .wire import Frame, frame

EXIT_IDLE = 0
EXIT_TERMINATED = 128 + signal.SIGTERM
GRACE_SECONDS = 1.0  # for ranks to close their files when their run is replaced or released


class Agent:
    def __init__(self, listener: socket.socket, token: str, folder: PoolFolder, idle: float, mirror: bool) -> None:
        self._folder = folder
        self._idle = idle
        self._active_at = time.monotonic()
        self._terminated = False
        self._mirrors = {"stdout": Labeller(), "stderr": Labeller()} if mirror else {}
        self._events = EventLog()
        self._gate = Gate(listener, token, self._events, self._obey)
        self._crew = Crew(self._publish)
        self._commands: dict[str, Callable[[Frame], dict[str, Any] | None]] = {
            "prepare": self._prepare,
            "stage": self._stage,
            "start": self._start,
            "bind": self._bind,
            "execute": self._execute,
            "fetch": self._fetch,
            "interrupt": self._interrupt,
            "end": self._end,
            "keep": lambda _: None,
        }
        signal.signal(signal.SIGTERM, self._terminate)

    def serve(self) -> int:
        while not self._terminated and time.monotonic() < self._active_at + self._idle:
            busy = self._crew.busy
            turn = Turn()
            self._gate.watch(turn)
            self._crew.watch(turn, output=not self._gate.congested)
            turn.wake_by(self._active_at + self._idle)
            turn.run()
            self._write_pod_log()
            if busy:
                self._active_at = time.monotonic()
        # First, or the kernel would blame the ranks' deaths and not what ended the pod.
        self._gate.close()
        self._crew.end(GRACE_SECONDS)
        self._write_pod_log(everything=True)
        return EXIT_TERMINATED if self._terminated else EXIT_IDLE

    def _terminate(self, *_: object) -> None:
        self._terminated = True

    def _publish(self, event: Frame, label: str) -> None:
        if event.type == "done":
            event = event.with_fields(wrote=self._folder.notice_writes())
        self._events.append(event)
        if self._mirrors and event.type == "output":
            self._mirrors[event.header["stream"]].feed(label, event.body)

    def _write_pod_log(self, *, everything: bool = False) -> None:
        for stream, labeller in self._mirrors.items():
            if text := labeller.take(everything=everything):
                with contextlib.suppress(OSError):
                    getattr(sys, stream).buffer.write(text.encode())
                    getattr(sys, stream).buffer.flush()

    def _obey(self, command: Frame) -> None:
        try:
            if command.type not in self._commands:
                raise ValueError(f"the agent has no command {command.type!r}")
            answer = self._commands[command.type](command)
        except (OSError, ValueError) as error:
            answer = {"error": str(error)}
        if answer is not None:
            self._events.append(frame("reply", to=command.header["id"], **answer))
        self._active_at = time.monotonic()

    def _prepare(self, command: Frame) -> dict[str, Any]:
        self._idle = command.header["idle"]
        return {
            "port": machine.free_port(),
            "cpus": machine.usable_cpus(),
            "machine": machine.identity(),
            "changed": self._folder.changed_copies(),
        }

    def _stage(self, command: Frame) -> dict[str, Any]:
        fields = command.header
        if fields["first"]:
            self._folder.begin_copy(fields["key"])
        self._folder.add_to_copy(fields["key"], fields["pieces"], command.body)
        return {"folder": self._folder.finish_copy(fields["key"])} if fields["last"] else {}

    def _start(self, command: Frame) -> dict[str, Any]:
        fields = command.header
        self._crew.end(GRACE_SECONDS)
        self._folder.clear_for_run(keep=fields["copies"])
        work = self._folder.work
        self._crew.start(fields["run"], fields["ranks"], fields["cwd"] or work, fields["imports"] or work)
        return {}

    def _bind(self, command: Frame) -> None:
        for rank in self._crew.ranks.values():
            rank.send(command)

    def _execute(self, command: Frame) -> dict[str, Any]:
        file = self._folder.write_cell(command.header["file"], command.body)
        for number, rank in self._crew.ranks.items():
            rank.send(frame("execute", file=file, save=number == command.header["lead"]))
        return {}

    def _fetch(self, command: Frame) -> dict[str, Any] | None:
        if command.header["rank"] not in self._crew.ranks:
            return {"refusal": "the rank's process has ended"}
        self._crew.ranks[command.header["rank"]].send(command)
        return None

    def _interrupt(self, command: Frame) -> None:
        for rank in self._crew.ranks.values():
            rank.interrupt(command.header["patience"])

    def _end(self, command: Frame) -> dict[str, Any]:
        self._crew.end(command.header["grace"])
        return {}


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="agent")
    parser.add_argument("--folder", required=True, help="writable, and the agent's to remove")
    parser.add_argument("--token-file", required=True)
    parser.add_argument("--patience", type=float, required=True, help="seconds to wait for the first command")
    parser.add_argument("--mirror", action="store_true", help="repeat the ranks' output on the agent's own")
    door = parser.add_mutually_exclusive_group(required=True)
    door.add_argument("--port", type=int, help="listen on this port of the loopback address")
    door.add_argument("--fd", type=int, help="use this listening socket")
    options = parser.parse_args(arguments)

    listener = socket.create_server(("127.0.0.1", options.port)) if options.port else socket.socket(fileno=options.fd)
    with open(options.token_file) as file:
        token = file.read()
    folder = PoolFolder(os.path.abspath(options.folder))
    try:
        sys.exit(Agent(listener, token, folder, options.patience, options.mirror).serve())
    finally:
        folder.remove()
