"""What the agent does for each of the kernel's commands. docs/internals/protocol.md lists them."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Callable

from ..protocol.wire import Frame, frame
from ..storage import exports
from ..system import machine
from .folder import PoolFolder
from .local_ranks import GRACE_SECONDS, Crew
from .publisher import Chronicle
from .spawner import Plan

_SPARE_PORTS = 80  # one for each of a pod's ranks, and some for those that another local agent also finds


class Commands:
    def __init__(self, folder: PoolFolder, crew: Crew, chronicle: Chronicle, idle: float) -> None:
        self.idle = idle
        self.ballast: str | None = None
        self._chronicle = chronicle
        self._folder = folder
        self._crew = crew
        self._handlers: dict[str, Callable[[Frame], Frame | None]] = {
            "prepare": self._prepare,
            "stage": self._stage,
            "discard": lambda command: folder.copies.discard(command.header["keys"]),
            "start": self._start,
            "move": self._move,
            "bind": self._tell_ranks,
            "execute": self._execute,
            "proceed": self._proceed,
            "ask": self._ask,
            "list": self._list,
            "read": self._read,
            "interrupt": lambda command: crew.interrupt(command.header["cause"]),
            "recall": self._recall,
            "end": self._end,
            "keep": lambda _: None,
            "linger": self._linger,
        }

    def obey(self, command: Frame) -> Frame | None:
        """Returns the reply, if the command has one and it is not a rank's to give."""
        self._chronicle.commanded_at = time.monotonic()
        try:
            if command.type not in self._handlers:
                raise ValueError(f"the agent has no command {command.type!r}")
            return self._handlers[command.type](command)
        except (OSError, ValueError) as error:
            return frame("reply", error=str(error))

    def _prepare(self, command: Frame) -> Frame:
        self.idle, self.ballast = command.header["idle"], command.header.get("ballast")
        return frame(
            "reply",
            port=machine.free_port(),
            spare_ports=machine.free_ports(_SPARE_PORTS),
            cpus=machine.usable_cpus(),
            machine=machine.identity(),
            **self._folder.places,
            changed=self._folder.copies.changed(),
            altered=self._folder.workspace.changed(),
        )

    def _stage(self, command: Frame) -> Frame:
        fields, copies = command.header, self._folder.copies
        if fields["first"]:
            copies.begin(fields["key"])
        copies.add(fields["key"], fields["pieces"], command.body)
        if not fields["last"]:
            return frame("reply")
        if "times" in fields:
            self._folder.fill_output(copies.partial(fields["key"]), fields["times"])
            return frame("reply", folder=self._folder.output)
        if "withdrawn" not in fields:
            return frame("reply", folder=copies.finish(fields["key"]))
        self._folder.workspace.place(copies.partial(fields["key"]), fields["executable"], fields["withdrawn"])
        return frame("reply", folder=self._folder.workspace.root)

    def _start(self, command: Frame) -> Frame:
        fields = command.header
        self._end_run(GRACE_SECONDS)
        self._chronicle.begin_run(fields["run"], [rank["rank"] for rank in fields["ranks"]])
        self._folder.clear_for_run(fields["copies"], fields.get("output"))
        self._chronicle.ledger.folders = self._folder.places
        if keep := fields.get("keep"):
            folder = keep["folder"] or self._folder.kept
            self._chronicle.logbook.keep_in(
                folder, keep["stem"], fields["run"], keep["record"], is_remote=bool(keep["folder"])
            )
        place = (lambda folder: folder) if fields.get("shared") else self._folder.workspace.folder_for
        cwd, plan = place(fields["cwd"]) if "cwd" in fields else None, None
        if preload := fields.get("preload"):
            folders = [*map(place, preload["folders"]), *preload.pop("own_folders")]
            plan = Plan(**{**preload, "folders": folders, "cwd": cwd})
        self._crew.start(fields, cwd, plan)
        return frame("reply")

    def _move(self, command: Frame) -> None:
        if not command.header["shared"]:
            folders = {key: self._folder.workspace.folder_for(command.header[key]) for key in ("cwd", "imports")}
            command = command.with_fields(**folders)
        self._tell_ranks(command)

    def _tell_ranks(self, command: Frame) -> None:
        for rank in self._crew.ranks.values():
            rank.send(command)

    def _execute(self, command: Frame) -> Frame:
        fields = command.header
        file = self._folder.write_cell(fields["file"], command.body)
        number = fields.get("number", 1)
        self._chronicle.begin_cell(fields["file"], number)
        self._crew.execute(file, number, fields["lead"], echo=fields["echo"], timeout=fields.get("timeout"))
        return frame("reply")

    def _proceed(self, _: Frame) -> Frame:
        self._crew.proceed()
        return frame("reply")

    def _ask(self, command: Frame) -> Frame | None:
        if command.header["rank"] not in self._crew.ranks:
            return frame("reply", refusal="the rank's process has ended")
        if (rank := self._crew.ranks[command.header["rank"]]).is_serving:
            return frame("reply", refusal="that rank is a server, which answers no questions")
        rank.send(command)
        return None

    def _list(self, command: Frame) -> Frame:
        entries = exports.listing(command.header["path"], command.header["limit"])
        return frame("reply", json.dumps(entries).encode())

    def _read(self, command: Frame) -> Frame:
        parts = exports.read(command.header["pieces"])
        if command.header.get("remove"):
            with contextlib.suppress(OSError):
                os.unlink(command.header["pieces"][-1][0])
        return frame(
            "reply", b"".join(filter(None, parts)), changed=[at for at, part in enumerate(parts) if part is None]
        )

    def _recall(self, _: Frame) -> Frame:
        self._chronicle.recall()
        return frame("reply", **self._chronicle.ledger.state)

    def _linger(self, command: Frame) -> Frame:
        self.idle = command.header["idle"]
        return frame("reply")

    def _end(self, command: Frame) -> Frame:
        self._end_run(command.header["grace"])
        return frame("reply", has_output=self._folder.has_output())

    def _end_run(self, grace: float) -> None:
        self._chronicle.end_run("interrupted")
        self._crew.end(grace)
