"""Copies files from a pod to this machine. Every name and size comes from the pod, so none is trusted."""

import contextlib
import json
import os
import shutil
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path, PurePosixPath

from sos_k8strain.model import phrases
from sos_k8strain.model.errors import TransferError
from sos_k8strain.runtime.exports import ENTRY_LIMIT, Entry
from sos_k8strain.runtime.trees import mark
from sos_k8strain.runtime.wire import frame
from sos_k8strain.session.call import Call
from sos_k8strain.session.pool import Pool
from sos_k8strain.session.transfer.pipeline import BATCH_BYTES, BATCH_PIECES, Sent, answers_to

_Piece = tuple[str, int, int, int | None]  # a path in the pod, an offset, a size, and the file's version


class TooMuch(TransferError):
    """More is to be copied than the limit allows."""


class Retriever:
    """Remembers what it has copied, so that only changes travel."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._copied: dict[Path, tuple[str, Entry, object]] = {}

    def pull(self, pod: str, remote: str, local: Path, limit: int | None, call: Call) -> list[int] | None:
        """Makes `local` like `remote`. Returns the sizes of the files that it copied, or None if nothing is there."""
        known = {path: each for path, each in self._copied.items() if each[0] == pod and path.is_relative_to(local)}
        room = None if limit is None else limit + sum(entry.size or 0 for _, entry, _ in known.values())
        asked = {pod: self._pool.send(pod, frame("list", path=remote, limit=room))}
        entries = _read_listing(self._pool.collect(call, f"the list of {local.name}", asked)[pod].body)
        places = {local / entry.name: entry for entry in entries}
        due = {path: entry for path, entry in places.items() if not self._is_current(path, entry)}
        sizes = [entry.size for entry in due.values() if entry.size is not None]
        if len(entries) > ENTRY_LIMIT:
            raise TransferError(f"it holds over {ENTRY_LIMIT:,} files. Pack them into one, as with tar")
        if limit is not None and sum(sizes) > limit:
            raise TooMuch(f"it is over {phrases.size(limit)}")
        try:
            for path in known.keys() - places.keys():
                if self._copied.pop(path)[2] == mark(str(path)):  # not one that the user has edited
                    path.unlink()
            if due:
                self._copy(pod, remote, local, due, call)
        except OSError as error:
            raise TransferError(f"it cannot be written here ({error}). Make room, or %cd to another folder") from None
        return sizes if entries else None

    def _is_current(self, path: Path, entry: Entry) -> bool:
        if entry.size is None:
            return path.is_dir()
        _, copied, local_mark = self._copied.get(path, ("", entry, ()))
        return (copied[1:], local_mark) == (entry[1:], mark(str(path)))

    def _copy(self, pod: str, remote: str, local: Path, due: dict[Path, Entry], call: Call) -> None:
        local.parent.mkdir(parents=True, exist_ok=True)
        files = {path: entry for path, entry in due.items() if entry.size is not None}
        total = sum(entry.size or 0 for entry in files.values())
        if total > shutil.disk_usage(local.parent).free:
            raise OSError(f"{local.parent} has less than {phrases.size(total)} free")
        for folder in sorted(due.keys() - files.keys()):
            folder.mkdir(exist_ok=True)
        pieces = [
            piece
            for entry in files.values()
            for piece in _cut(str(PurePosixPath(remote, entry.name)), entry.size or 0, entry.version)
        ]
        with contextlib.closing(_read(self._pool, pod, pieces, local.name, call)) as contents:
            for path, entry in files.items():
                partial = path.with_name(f".{os.urandom(4).hex()}.partial")
                try:
                    with open(partial, "wb") as file:
                        for _ in range(0, entry.size or 1, BATCH_BYTES):
                            file.write(next(contents))
                    partial.replace(path)
                finally:
                    partial.unlink(missing_ok=True)
                self._copied[path] = (pod, entry, mark(str(path)))


def read_value(pool: Pool, pod: str, file: str, size: int, what: str, call: Call) -> bytes:
    """A value that was too large for its reply. Its file is removed."""
    return b"".join(_read(pool, pod, list(_cut(file, size, None)), what, call, remove=True))


def _cut(path: str, size: int, version: int | None) -> Iterator[_Piece]:
    for offset in range(0, size or 1, BATCH_BYTES):
        yield path, offset, min(BATCH_BYTES, size - offset), version


def _read(
    pool: Pool, pod: str, pieces: Sequence[_Piece], what: str, call: Call, *, remove: bool = False
) -> Generator[memoryview, None, None]:
    """Each piece's content, in order."""
    groups: list[list[_Piece]] = []
    sizes: list[int] = []
    for piece in pieces:
        if not groups or sizes[-1] >= BATCH_BYTES or len(groups[-1]) >= BATCH_PIECES:
            groups.append([])
            sizes.append(0)
        groups[-1].append(piece)
        sizes[-1] += piece[2]
    sent: Iterator[Sent] = (
        ({pod: pool.send(pod, frame("read", pieces=group, remove=remove and group is groups[-1]))}, size)
        for group, size in zip(groups, sizes, strict=True)
    )
    with contextlib.closing(answers_to(sent, pool, call, what, sum(sizes))) as replies:
        for answers, group, size in zip(replies, groups, sizes, strict=True):
            if answers[pod].header["changed"] or len(answers[pod].body) != size:
                raise TransferError("it changed as it was copied. Try again once nothing writes to it")
            rest = memoryview(answers[pod].body)
            for _, _, length, _ in group:
                yield rest[:length]
                rest = rest[length:]


def _read_listing(body: bytes) -> list[Entry]:
    entries = [Entry(*each) for each in json.loads(body)]
    for name, size, _ in entries:
        first, *parts = name.split("/")
        if first != "." or {"", ".", ".."} & set(parts) or "\0" in name or (size or 0) < 0:
            raise TransferError(f"the pod listed a file that lies outside it ({phrases.excerpt(name)!r})")
    return entries
