"""The porter: moves data between stores and this disk. It is a process, so that the agent never waits for it."""

from __future__ import annotations

import collections
import contextlib
import errno
import json
import os
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ..protocol.wire import Frame, FrameReader, frame
from .cache import Shelf
from .downloading import File, Filling, SourceChanged
from .eviction import NoRoom
from .mirror import Mirror
from .web import Link, Unreachable, Web

_THREADS = 16
_STALL_SECONDS = 120.0  # of a last upload
Reply = Callable[[Frame], None]


class Porter:
    """Takes `data` commands, one after another. docs/internals/protocol.md lists them."""

    def __init__(self) -> None:
        self._web = Web()
        self._threads = ThreadPoolExecutor(_THREADS)
        self._shelves: dict[str, Shelf] = {}
        self._in_memory: set[str] = set()
        self._mirrors: dict[str, Mirror] = {}
        self._listing: list[File] = []
        self._filling: Filling | None = None
        self._filled: Shelf | Mirror | None = None
        self._fetching = threading.Condition()
        self._fetchers = 0

    def obey(self, command: Frame, reply: Reply) -> None:
        try:
            if command.header["op"] == "fetch":
                self._fetch(command, reply)
            else:
                answer = getattr(self, f"_do_{command.header['op']}")(command.header, command.body)
                reply(answer if isinstance(answer, Frame) else frame("reply", **(answer or {})))
        except Exception as error:  # the kernel must hear of any fault, or it would wait
            reply(_trouble(error))

    def close(self) -> None:
        """Sends what output is left, and gives back the memory that nobody else uses."""
        self._do_abort({"keep": True}, b"")
        for root in self._in_memory:
            with contextlib.suppress(OSError):
                self._shelves[root].free(None)
        for shelf in self._shelves.values():
            with contextlib.suppress(OSError):
                shelf.release(None)
        self._web.close()
        self._threads.shutdown(wait=False)
        for mirror in (each for each in self._mirrors.values() if each.run):
            mirror.signatures.close()
            mirror.flush()
            sent, moved_at = None, time.monotonic()
            while not (state := mirror.state)["flushed"] and time.monotonic() < moved_at + _STALL_SECONDS:
                sent, moved_at = state["bytes"], moved_at if sent == state["bytes"] else time.monotonic()
                time.sleep(0.01)

    def _shelf(self, fields: dict[str, Any]) -> Shelf:
        root = fields["root"]
        if root not in self._shelves:
            self._shelves[root] = Shelf(root)
        if fields["in_memory"]:
            self._in_memory.add(root)
        return self._shelves[root]

    def _do_find(self, fields: dict[str, Any], _: bytes) -> dict[str, Any]:
        return {"folder": self._shelf(fields).find(fields)}

    def _do_listing(self, fields: dict[str, Any], body: bytes) -> None:
        self._listing[0 if fields["first"] else len(self._listing) :] = (File(*each) for each in json.loads(body))

    def _do_begin(self, fields: dict[str, Any], _: bytes) -> Frame:
        self._do_abort({"keep": True}, b"")
        files, self._listing = self._listing, []
        if folder := fields.get("output"):
            self._filled = mirror = self._mirrors.setdefault(folder, Mirror(folder))
            self._filling = mirror.begin(files)
        else:
            self._filled = shelf = self._shelf(fields)
            self._filling = shelf.begin(fields, files)
        return frame("reply", json.dumps(self._filling.wanted).encode())

    def _fetch(self, command: Frame, reply: Reply) -> None:
        filling, parts = self._open_filling(), collections.deque(json.loads(command.body))
        errors: list[Exception] = []
        left = min(len(parts), _THREADS)

        def work() -> None:
            nonlocal left
            try:
                while not errors:
                    try:
                        index, offset, size, url, headers = parts.popleft()
                    except IndexError:
                        break
                    filling.fetch(self._web, index, offset, size, Link(url, headers))
            except Exception as error:
                errors.append(error)
            with self._fetching:
                left, self._fetchers = left - 1, self._fetchers - 1
                self._fetching.notify_all()
                if not left:
                    reply(_trouble(errors[0]) if errors else frame("reply"))

        with self._fetching:
            self._fetchers += left
            for _ in range(left):
                self._threads.submit(work)

    def _do_write(self, fields: dict[str, Any], body: bytes) -> None:
        filling, rest = self._open_filling(), memoryview(body)
        for index, offset, size in fields["pieces"]:
            filling.write(index, offset, len(rest[:size]), [rest[:size]])
            rest = rest[size:]

    def _do_progress(self, *_: object) -> dict[str, Any]:
        return {"received": self._open_filling().received}

    def _do_seal(self, fields: dict[str, Any], _: bytes) -> dict[str, Any]:
        filling = self._open_filling()
        assert self._filled is not None
        folder, self._filling = self._filled.seal(fields, filling), None
        self._web.close()
        return {"folder": folder}

    def _do_abort(self, fields: dict[str, Any], _: bytes) -> None:
        filling, self._filling = self._filling, None
        if filling and self._filled:
            filling.is_stopped = True
            with self._fetching:
                has_stopped = self._fetching.wait_for(lambda: not self._fetchers, timeout=2)
            self._filled.set_aside(filling, keep=fields["keep"] and has_stopped)

    def _do_release(self, fields: dict[str, Any], _: bytes) -> None:
        for shelf in self._shelves.values():
            shelf.release(fields["run"])
        for mirror in self._mirrors.values():
            mirror.stop()
            mirror.run = ""

    def _do_free(self, fields: dict[str, Any], _: bytes) -> dict[str, Any]:
        return self._shelf(fields).free(fields["source"], fields["path"])

    def _do_pin(self, fields: dict[str, Any], _: bytes) -> None:
        self._shelf(fields).pin(fields["source"], fields["pinned"])

    def _do_contents(self, fields: dict[str, Any], _: bytes) -> dict[str, Any]:
        return {"bytes": self._shelf(fields).contents()}

    def _do_look(self, fields: dict[str, Any], _: bytes) -> dict[str, Any]:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(fields["path"]) as entries:
            return {"is_mounted": True, "is_empty": not any(entries)}
        return {"is_mounted": os.path.isdir(fields["volume"]), "is_empty": True}

    def _do_output(self, fields: dict[str, Any], _: bytes) -> dict[str, Any]:
        if (mirror := self._mirrors.get(fields["output"])) is None or not mirror.run:
            raise OSError("the process that uploads it was ended. The next run in these pods sends what is left")
        mirror.signatures.supply(fields["links"])
        if fields["flush"]:
            mirror.flush()
        return {"state": mirror.state}

    def _do_gateway(self, *_: object) -> dict[str, Any]:
        from .gateway import open_gateway

        return dict(zip(("port", "token"), open_gateway()))

    def _open_filling(self) -> Filling:
        if self._filling is None:
            raise OSError("the copy was stopped")
        return self._filling


def _trouble(error: Exception) -> Frame:
    if isinstance(error, NoRoom):
        return frame("reply", trouble=str(error), kind="room", **error.figures)
    is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    kinds = {
        "changed": isinstance(error, SourceChanged),
        "unreachable": isinstance(error, Unreachable),
        "full": is_full,
    }
    text = str(error) if isinstance(error, (OSError, ValueError)) else repr(error)
    return frame("reply", trouble=text, kind=next((kind for kind, is_so in kinds.items() if is_so), None))


def main(arguments: list[str]) -> None:
    control, sending = socket.socket(fileno=int(arguments[0])), threading.Lock()
    porter, reader = Porter(), FrameReader()

    def reply_to(command: Frame) -> Reply:
        def send(answer: Frame) -> None:
            with sending, contextlib.suppress(OSError):
                control.sendall(answer.with_fields(to=command.header["id"]).pack())

        return send if "id" in command.header else lambda _: None

    with contextlib.suppress(ConnectionError):
        while data := control.recv(1 << 20):
            reader.feed(data)
            while command := reader.pop():
                porter.obey(command, reply_to(command))
    porter.close()
    os._exit(0)  # rather than wait for a thread that a store holds up
