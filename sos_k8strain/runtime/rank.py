"""A rank: the process that runs the user's cells, one after another, in one `__main__`."""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import gc
import io
import linecache
import os
import signal
import socket
import sys
import traceback
import types
from collections.abc import Iterator
from typing import Any

from .codec import CodecError, decode, encode
from .saving import save_values
from .wire import Frame, FrameReader, frame

_TEXT_LIMIT = 64 << 10
_FILE_LAYERS: dict[type, int] = {io.TextIOWrapper: 0, io.BufferedWriter: 2, io.BufferedRandom: 2}


class Rank:
    def __init__(self, become: Frame) -> None:
        """All that is particular to a rank comes in `become`, so it does not matter how the process was made."""
        self._pid = os.getpid()
        self._cell_handler: Any = signal.default_int_handler
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        os.chdir(become.header["cwd"])
        sys.path.insert(0, become.header["imports"])
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True, encoding="utf-8", errors="backslashreplace")
        if isinstance(sys.stderr, io.TextIOWrapper):
            sys.stderr.reconfigure(encoding="utf-8", errors="backslashreplace")
        faulthandler.enable()
        module = sys.modules["__main__"] = types.ModuleType("__main__")
        self._namespace = vars(module)

    def bind(self, command: Frame) -> None:
        if command.body:
            self._namespace[command.header["name"]] = decode(command.body, command.header["paths"])
        else:
            self._namespace.pop(command.header["name"], None)

    def fetch(self, command: Frame) -> Frame:
        name, reply = command.header["name"], frame("reply", to=command.header["id"])
        if name not in self._namespace:
            return reply.with_fields(refusal="the lead rank has no such variable")
        try:
            return Frame(reply.header, encode(self._namespace[name]))
        except (CodecError, RuntimeError) as error:
            return reply.with_fields(refusal=str(error))

    def execute(self, path: str, control: socket.socket, *, save: bool) -> Frame:
        with open(path, encoding="utf-8", newline="") as file:
            source = file.read()
        linecache.checkcache(path)
        self._namespace["__file__"] = path
        sys.argv = [path]
        error = None
        try:
            try:
                signal.signal(signal.SIGINT, self._cell_handler)
                control.sendall(frame("began").pack())
                exec(compile(source, path, "exec", dont_inherit=True), self._namespace)
            finally:
                # Between cells an interrupt means nothing. A handler that the cell set is kept for the next.
                self._cell_handler = signal.signal(signal.SIGINT, signal.SIG_IGN) or signal.default_int_handler
        except BaseException as raised:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            error = _describe(raised, os.path.dirname(path) + os.sep)
        _flush_output()
        if os.getpid() != self._pid:  # a child that the cell forked has run off the cell's end
            sys.stderr.write(error["traceback"] if error else "")
            os._exit(error["code"] if error else 0)
        saved = save_values(self._namespace) if save else {}
        sizes = {name: len(data) for name, data in saved.items()}
        return frame("done", b"".join(saved.values()), error=error, saved=sizes)

    def leave(self) -> None:
        """Does the safe part of an interpreter's exit. Tearing down a namespace with a DDP model can deadlock."""
        atexit._run_exitfuncs()
        _flush_output()
        _close_files()
        os._exit(0)


def _describe(error: BaseException, cells: str) -> dict[str, Any] | None:
    """What the kernel needs to report a cell's exception; None for `sys.exit(0)`."""
    if isinstance(error, SystemExit) and error.code in (None, 0):
        return None
    trace = error.__traceback__.tb_next if error.__traceback__ else None  # without our own frame
    places = [(entry.f_code.co_filename, line) for entry, line in traceback.walk_tb(trace)]
    in_cells = [f"{file[len(cells) :]}, line {line}" for file, line in places if file.startswith(cells)]
    try:
        message = str(error)
    except Exception:
        message = "(its message cannot be printed)"
    text = "".join(traceback.format_exception(type(error), error, trace)).replace(cells, "")
    return {
        "name": type(error).__name__,
        "message": _shorten(message),
        "traceback": _shorten(text),
        "place": in_cells[-1] if in_cells else "the start of the cell",
        "code": error.code if isinstance(error, SystemExit) and isinstance(error.code, int) else 1,
    }


def _shorten(text: str) -> str:
    text = text.encode(errors="backslashreplace").decode()
    half = _TEXT_LIMIT // 2
    return text if len(text) <= _TEXT_LIMIT else f"{text[:half]}\n[... shortened ...]\n{text[-half:]}"


def _flush_output() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(Exception):  # the cell may have closed or replaced it
            if stream is not None:
                stream.flush()


def _close_files() -> None:
    """Outer layers first, so that text reaches a gzip file, and that its buffer, before either is closed."""
    objects = gc.get_objects()
    kinds = {kind for kind in set(map(type, objects)) if io.IOBase in kind.__mro__ or kind in _FILE_LAYERS}
    files = [each for each in objects if type(each) in kinds]
    for file in sorted(files, key=lambda each: _FILE_LAYERS.get(type(each), 1)):
        with contextlib.suppress(Exception):
            if file.writable():
                file.close()


def _commands(control: socket.socket) -> Iterator[Frame]:
    reader = FrameReader()
    while data := control.recv(1 << 20):
        reader.feed(data)
        while command := reader.pop():
            yield command


def main(arguments: list[str]) -> None:
    control = socket.socket(fileno=int(arguments[0]))
    control.set_inheritable(False)
    commands = _commands(control)
    rank = Rank(next(commands))
    with contextlib.suppress(ConnectionError):
        for command in commands:
            if command.type == "bind":
                rank.bind(command)
            elif command.type == "fetch":
                control.sendall(rank.fetch(command).pack())
            elif command.type == "execute":
                control.sendall(rank.execute(command.header["file"], control, save=command.header["save"]).pack())
    rank.leave()
