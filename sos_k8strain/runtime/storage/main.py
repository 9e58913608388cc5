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

from ..protocol import storage
from ..protocol.messages import Parser
from ..protocol.requests import Reply
from ..protocol.storage import StorageAnswer, StorageCommand
from ..protocol.wire import FrameReader
from .cache import Shelf
from .downloading import File, Filling, SourceChanged
from .eviction import NoRoom
from .mirror import Mirror
from .web import Link, Unreachable, Web

_THREADS = 16
_STALL_SECONDS = 120.0  # of a last upload
_COMMANDS: Parser[StorageCommand[Any]] = Parser(*storage.STORAGE_COMMANDS)
_Respond = Callable[[StorageAnswer], None]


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
        self._handlers: dict[type, Callable[[Any], StorageAnswer | None]] = {
            storage.Find: self._find,
            storage.AddListing: self._add_listing,
            storage.Begin: self._begin,
            storage.Write: self._write,
            storage.AskProgress: self._progress,
            storage.Seal: self._seal,
            storage.Abort: self._abort,
            storage.Release: self._release,
            storage.Free: self._free,
            storage.Pin: self._pin,
            storage.AskCacheSizes: self._cache_sizes,
            storage.CheckVolume: self._check_volume,
            storage.PollUpload: self._poll_upload,
            storage.OpenGateway: self._open_gateway,
        }

    def obey(self, command: StorageCommand[Any], send: Callable[[Reply], None]) -> None:
        """Another thread may send the reply, and later."""

        def reply(answer: StorageAnswer) -> None:
            send(Reply.of(answer, command.id))

        try:
            if isinstance(command, storage.Fetch):
                self._fetch(command, reply)
            else:
                reply(self._handlers[type(command)](command) or StorageAnswer())
        except Exception as error:  # the kernel must hear of any fault, or it would wait
            reply(_trouble(error))

    def close(self) -> None:
        """Sends what output is left, and gives back the memory that nobody else uses."""
        self._abort(storage.Abort(keep=True))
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
            while not (state := mirror.state).flushed and time.monotonic() < moved_at + _STALL_SECONDS:
                sent, moved_at = state.sent, moved_at if sent == state.sent else time.monotonic()
                time.sleep(0.01)

    def _shelf(self, command: storage.Destination) -> Shelf:
        root = command.root
        if root not in self._shelves:
            self._shelves[root] = Shelf(root)
        if command.in_memory:
            self._in_memory.add(root)
        return self._shelves[root]

    def _find(self, command: storage.Find) -> storage.Located:
        return storage.Located(folder=self._shelf(command).find(command))

    def _add_listing(self, command: storage.AddListing) -> None:
        self._listing[0 if command.first else len(self._listing) :] = (File(*each) for each in json.loads(command.body))

    def _begin(self, command: storage.Begin) -> storage.Missing:
        self._abort(storage.Abort(keep=True))
        files, self._listing = self._listing, []
        if folder := command.output:
            self._filled = mirror = self._mirrors.setdefault(folder, Mirror(folder))
            self._filling = mirror.begin(files)
        else:
            self._filled = shelf = self._shelf(command)
            self._filling = shelf.begin(command, files)
        return storage.Missing(indexes=self._filling.wanted)

    def _fetch(self, command: storage.Fetch, reply: _Respond) -> None:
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
                    reply(_trouble(errors[0]) if errors else StorageAnswer())

        with self._fetching:
            self._fetchers += left
            for _ in range(left):
                self._threads.submit(work)

    def _write(self, command: storage.Write) -> None:
        filling, rest = self._open_filling(), memoryview(command.body)
        for index, offset, size in command.pieces:
            filling.write(index, offset, len(rest[:size]), [rest[:size]])
            rest = rest[size:]

    def _progress(self, _: storage.AskProgress) -> storage.Received:
        return storage.Received(received=self._open_filling().received)

    def _seal(self, command: storage.Seal) -> storage.Located:
        filling = self._open_filling()
        assert self._filled is not None
        folder, self._filling = self._filled.seal(command, filling), None
        self._web.close()
        return storage.Located(folder=folder)

    def _abort(self, command: storage.Abort) -> None:
        filling, self._filling = self._filling, None
        if filling and self._filled:
            filling.is_stopped = True
            with self._fetching:
                has_stopped = self._fetching.wait_for(lambda: not self._fetchers, timeout=2)
            self._filled.set_aside(filling, keep=command.keep and has_stopped)

    def _release(self, command: storage.Release) -> None:
        for shelf in self._shelves.values():
            shelf.release(command.run)
        for mirror in self._mirrors.values():
            mirror.stop()
            mirror.run = ""

    def _free(self, command: storage.Free) -> storage.Freed:
        return self._shelf(command).free(command.source, command.path)

    def _pin(self, command: storage.Pin) -> None:
        self._shelf(command).pin(command.source, command.pinned)

    def _cache_sizes(self, command: storage.AskCacheSizes) -> storage.CacheSizes:
        return storage.CacheSizes(by_source=self._shelf(command).contents())

    def _check_volume(self, command: storage.CheckVolume) -> storage.VolumeState:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(command.path) as entries:
            return storage.VolumeState(is_mounted=True, is_empty=not any(entries))
        return storage.VolumeState(is_mounted=os.path.isdir(command.volume), is_empty=True)

    def _poll_upload(self, command: storage.PollUpload) -> storage.Uploading:
        if (mirror := self._mirrors.get(command.output or "")) is None or not mirror.run:
            raise OSError("the process that uploads it was ended. The next run in these pods sends what is left")
        mirror.signatures.supply(command.links)
        if command.flush:
            mirror.flush()
        return storage.Uploading(state=mirror.state)

    def _open_gateway(self, _: storage.OpenGateway) -> storage.GatewayOpened:
        from .gateway import open_gateway

        port, token = open_gateway()
        return storage.GatewayOpened(port=port, token=token)

    def _open_filling(self) -> Filling:
        if self._filling is None:
            raise OSError("the copy was stopped")
        return self._filling


def _trouble(error: Exception) -> StorageAnswer:
    if isinstance(error, NoRoom):
        return StorageAnswer(problem=str(error), kind="room", **error.figures)
    is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    kinds: dict[storage.ProblemKind, bool] = {
        "changed": isinstance(error, SourceChanged),
        "unreachable": isinstance(error, Unreachable),
        "full": is_full,
    }
    text = str(error) if isinstance(error, (OSError, ValueError)) else repr(error)
    return StorageAnswer(problem=text, kind=next((kind for kind, is_so in kinds.items() if is_so), None))


def main(arguments: list[str]) -> None:
    control, sending = socket.socket(fileno=int(arguments[0])), threading.Lock()
    porter, reader = Porter(), FrameReader()

    def send(reply: Reply) -> None:
        if reply.to:  # the agent's own commands have no id, and get no reply
            with sending, contextlib.suppress(OSError):
                control.sendall(reply.pack())

    with contextlib.suppress(ConnectionError):
        while data := control.recv(1 << 20):
            reader.feed(data)
            for command in filter(None, map(_COMMANDS.parse, iter(reader.pop, None))):
                porter.obey(command, send)
    porter.close()
    os._exit(0)  # rather than wait for a thread that a store holds up
