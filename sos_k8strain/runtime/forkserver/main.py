"""The fork server: a process that imports what a run will, does nothing else, and is forked to make its ranks."""

from __future__ import annotations

import contextlib
import os
import socket
import sys
import time
import warnings
from collections.abc import Iterator, Sequence

from ..protocol.children import BecomeRank, Fork, Forked, ForkServerCommand, Preload
from ..protocol.messages import Parser
from ..protocol.wire import FrameReader
from ..rank import main as rank
from ..system.launching import ChildFds, kill_group_on_close
from . import page_copying, renewing
from .preloading import Preloader, module_behind

_COMMANDS: Parser[ForkServerCommand] = Parser(Preload, Fork, BecomeRank)
_OLD_VALUE = (
    "K8sTrain: {name} was read when {modules} was preloaded, so its new value may have no effect. Set it with "
    "%environ={name}=..., or run the header's cell again, which will not preload that."
)


def main(arguments: list[str]) -> None:
    control = socket.socket(fileno=int(arguments[0]))
    control.set_inheritable(False)
    rank.prepare_interpreter()
    preloader = Preloader()
    with contextlib.suppress(ConnectionError):
        for command, fds in _commands(control):
            if isinstance(command, Preload):
                control.sendall(preloader.run(command.statements).pack())
            elif isinstance(command, Fork) and _fork_for_the_agent():
                control.close()
                os.close(int(arguments[1]))  # the fork server's parent pipe
                _wait_as_a_spare(socket.socket(fileno=fds[0]), preloader.unset_variables(), command.like)
            else:
                os.close(fds[0])
    os._exit(0)


def _commands(control: socket.socket) -> Iterator[tuple[ForkServerCommand, list[int]]]:
    reader = FrameReader()
    held: list[int] = []
    while (received := socket.recv_fds(control, 1 << 16, len(ChildFds._fields)))[0]:
        reader.feed(received[0])
        held += received[1]
        for command in filter(None, map(_COMMANDS.parse, iter(reader.pop, None))):
            fds, held = held[: command.fds], held[command.fds :]
            for fd in fds:
                os.set_inheritable(fd, False)
            yield command, fds


def _fork_for_the_agent() -> bool:
    """True in the new process. It is forked twice over, so that the agent inherits it and hears of its exit."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # OpenBLAS has threads, and stops them for a fork
        if middle := os.fork():
            os.waitpid(middle, 0)
            return False
        middle = os.getpid()
        try:
            is_spare = os.fork() == 0
        except OSError:
            is_spare = False
    if not is_spare:
        os._exit(0)
    os.setsid()
    while os.getppid() == middle:
        time.sleep(0.001)
    return True


def _wait_as_a_spare(line: socket.socket, set_again: set[str], like: int | None) -> None:
    renewing.reseed()
    line.sendall(Forked(pid=os.getpid()).pack())
    if like:
        page_copying.copy_like(like, until=line)
    command, fds = next(_commands(line), (None, []))
    if not isinstance(command, BecomeRank):
        os._exit(0)
    line.close()
    child_fds = ChildFds(*fds)
    kill_group_on_close(child_fds.parent_pipe, os.getpid())
    for source, target in ((child_fds.stdout, 1), (child_fds.stderr, 2)):
        os.dup2(source, target)
        os.close(source)
    os.environ.update(command.environ)
    if not set_again & renewing.RANK_VARIABLES:
        renewing.read_rank()
    stale: set[str] = set()
    if command.reads:
        _warn_of_changes(set(command.reads) - set_again, command.late, stale)
    rank.serve(socket.socket(fileno=child_fds.control), stale)


def _warn_of_changes(reads: set[str], modules: Sequence[str], stale: set[str]) -> None:
    """A module that was preloaded ahead of its turn may have read a variable that the run only now sets."""
    putenv = os.putenv
    as_read = dict(os.environ)  # some libraries empty the environment for a moment, and then put it all back

    def warning_putenv(key: str | bytes, value: str | bytes, /) -> None:
        name = os.fsdecode(key)
        is_news = name in reads and name not in stale and as_read.get(name) != os.fsdecode(value)
        if is_news and not _is_set_by(modules):
            stale.add(name)
            print(_OLD_VALUE.format(name=name, modules=" or ".join(modules)), file=sys.stderr)
        putenv(key, value)

    os.putenv = warning_putenv  # type: ignore[assignment]


def _is_set_by(modules: Sequence[str]) -> bool:
    """A package knows when it reads its own variables."""
    return module_behind(sys._getframe(2)).partition(".")[0] in {name.partition(".")[0] for name in modules}
