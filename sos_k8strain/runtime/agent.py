"""The agent: a pod's first process. It runs ranks for the kernel, and ends itself when idle."""

from __future__ import annotations

import argparse
import contextlib
import signal
import socket
import sys
import time

from .commands import Commands
from .crew import GRACE_SECONDS, Crew
from .events import EventLog
from .folder import PoolFolder
from .gate import Gate
from .lines import Labeller
from .polling import Turn
from .trees import remove_tree
from .wire import Frame

EXIT_IDLE = 0
EXIT_TERMINATED = 128 + signal.SIGTERM


class Agent:
    def __init__(self, listener: socket.socket, token: str, folder: PoolFolder, idle: float, mirror: bool) -> None:
        self._folder = folder
        self._active_at = time.monotonic()
        self._terminated = False
        self._mirrors = {"stdout": Labeller(), "stderr": Labeller()} if mirror else {}
        self._events = EventLog()
        self._gate = Gate(listener, token, self._events, self._obey)
        self._crew = Crew(folder, self._publish)
        self._commands = Commands(folder, self._crew, idle)
        signal.signal(signal.SIGTERM, self._terminate)

    def serve(self) -> int:
        while not self._terminated and time.monotonic() < self._active_at + self._commands.idle:
            busy = self._crew.busy
            turn = Turn()
            self._gate.watch(turn)
            self._crew.watch(turn, output=not self._gate.congested)
            turn.wake_by(self._active_at + self._commands.idle)
            turn.run()
            self._write_pod_log()
            if busy:
                self._active_at = time.monotonic()
        # First, or the kernel would blame the ranks' deaths and not what ended the pod.
        self._gate.close()
        self._crew.nursery.close()
        self._crew.end(GRACE_SECONDS)
        self._write_pod_log(everything=True)
        return EXIT_TERMINATED if self._terminated else EXIT_IDLE

    def _terminate(self, *_: object) -> None:
        self._terminated = True

    def _publish(self, event: Frame, label: str) -> None:
        if event.type == "done":
            event = event.with_fields(wrote=self._folder.copies.notice_writes())
        if event.type in ("done", "exited"):
            event = event.with_fields(has_output=self._folder.has_output())
        self._events.append(event)
        if event.type == "output" and event.header["stream"] in self._mirrors:
            self._mirrors[event.header["stream"]].feed(label, event.body)

    def _write_pod_log(self, *, everything: bool = False) -> None:
        for stream, labeller in self._mirrors.items():
            if text := labeller.take(everything=everything):
                with contextlib.suppress(OSError):
                    getattr(sys, stream).buffer.write(text.encode())
                    getattr(sys, stream).buffer.flush()

    def _obey(self, command: Frame) -> None:
        if reply := self._commands.obey(command):
            self._events.append(reply.with_fields(to=command.header["id"]))
        self._active_at = time.monotonic()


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
    try:
        sys.exit(Agent(listener, token, PoolFolder(options.folder), options.patience, options.mirror).serve())
    finally:
        remove_tree(options.folder)
