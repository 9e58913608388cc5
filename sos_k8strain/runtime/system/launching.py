"""Starts a rank or a fork server as a new interpreter, and holds the descriptors that either is given."""

from __future__ import annotations

import fcntl
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from typing import NamedTuple


class ChildFds(NamedTuple):
    """A child's ends of its connections to the agent."""

    control: int
    stdout: int
    stderr: int
    parent_pipe: int  # a pipe that the agent holds open for as long as the child may live

    def close(self) -> None:
        for fd in self:
            os.close(fd)


def start_interpreter(
    boot: str, role: str, child_fds: ChildFds, environ: Mapping[str, str], cwd: str | None = None
) -> int:
    """Returns its process id, which is also its group's."""
    process = subprocess.Popen(
        [sys.executable, boot, role, str(child_fds.control), str(child_fds.parent_pipe)],
        env=environ,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=child_fds.stdout,
        stderr=child_fds.stderr,
        pass_fds=(child_fds.control, child_fds.parent_pipe),
        start_new_session=True,
    )
    process.returncode = 0  # the agent reaps all of its children itself
    kill_group_on_close(child_fds.parent_pipe, process.pid)
    return process.pid


def kill_group_on_close(read_end: int, group: int) -> None:
    """Has Linux kill the group when the pipe's writer goes, so that no child outlives a killed agent."""
    if sys.platform == "linux":
        fcntl.fcntl(read_end, fcntl.F_SETOWN, -group)
        fcntl.fcntl(read_end, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(read_end, fcntl.F_SETFL, os.O_ASYNC)
