"""In a rank: running a framework's own code, and keeping to its order of starting."""

from __future__ import annotations

import contextlib
import os
import select
import socket
import time
from collections.abc import Callable

from ..protocol.children import Serving
from .reporting import post, seat

# Tracebacks leave out the files of this folder.
_FILE = os.path.join(os.path.dirname(__file__), "framework_code.py")
_IDLE_TASK_SECONDS = 0.02
idle_tasks: list[Callable[[], object]] = []  # done again and again between cells


def ready() -> None:
    """This rank serves from now on: the cell does not wait for it, and later cells leave it out."""
    post(Serving())


def run(code: str) -> None:
    exec(compile(code, _FILE, "exec", dont_inherit=True), {"__name__": "framework_code", "ready": ready})


def await_command(control: socket.socket) -> bytes:
    poll = select.poll()
    poll.register(control, select.POLLIN)
    while idle_tasks and not poll.poll(_IDLE_TASK_SECONDS * 1000):
        for task in idle_tasks:
            with contextlib.suppress(Exception):  # a cell would meet the same error, and show it
                task()
    return control.recv(1 << 20)


def await_servers() -> None:
    """The kernel shows this wait, and the agent keeps its deadline."""
    began = time.monotonic()
    while not os.path.exists(seat().proceed_flag):
        time.sleep(min(0.001 + (time.monotonic() - began) / 50, 0.05))
