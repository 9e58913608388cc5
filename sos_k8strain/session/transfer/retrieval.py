"""Copies files from a pod to this machine. Every name and size comes from the pod, so none is trusted."""

import contextlib
import os
import shutil
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from sos_k8strain.core import phrases
from sos_k8strain.core.errors import TransferError
from sos_k8strain.runtime.protocol.commands import Content, Entry, ListFiles, ReadFiles, ReadPiece
from sos_k8strain.runtime.storage.exports import ENTRY_LIMIT
from sos_k8strain.runtime.system.trees import mark
from sos_k8strain.session.base.call import Call
from sos_k8strain.session.pool.pool import Pool
from sos_k8strain.session.transfer.atomic import PendingFolders, write_whole
from sos_k8strain.session.transfer.pipeline import BATCH_BYTES, BATCH_PIECES, Sent, answers_to


class TooLarge(TransferError):
    """More is to be copied than the limit allows."""


class StillWritten(TransferError):
    """All was copied but the files that something was writing to."""


class _Copied(NamedTuple):
    pod: str
    remote: PurePosixPath
    entry: Entry
    local_mark: object


class Retriever:
    """Remembers what it has copied, so that only changes are sent."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._copied: dict[Path, _Copied] = {}
        self._ever_unsettled: set[Path] = set()

    def pull(
        self, pod: str, remote: PurePosixPath, local: Path, limit: int | None, call: Call, *, mirror: bool
    ) -> list[int] | None:
        """Makes `local` like `remote`. Returns the sizes of the files that it copied, or None if nothing is there.

        Only a `mirror` is removed here when all of it has gone there: any other copy may be the last.
        """
        known = {
            path: each for path, each in self._copied.items() if each.pod == pod and each.remote.is_relative_to(remote)
        }
        room = None if limit is None else limit + sum(each.entry.size or 0 for each in known.values())
        entries, executable = self._list(pod, remote, local, room, call)
        if not entries and not mirror:
            return None
        places = {local / entry.name: entry for entry in entries}
        due = {path: entry for path, entry in places.items() if not self._is_current(path, entry)}
        sizes = [entry.size for entry in due.values() if entry.size is not None]
        if len(entries) > ENTRY_LIMIT:
            raise TransferError(f"it holds over {ENTRY_LIMIT:,} files. Pack them into one, as with tar")
        if limit is not None and sum(sizes) > limit:
            raise TooLarge(f"it is over {phrases.size(limit)}")
        try:
            retyped = {
                path
                for path in known.keys() & places
                if (places[path].size is None) != (known[path].entry.size is None)
            }
            gone = sorted(known.keys() - places | retyped, reverse=True)
            in_the_way = {path for path in gone if not retyped.isdisjoint((path, *path.parents))}
            for path in filter(in_the_way.__contains__, gone):
                self._remove(path)
            if due:
                self._copy(pod, remote, local, due, executable, call)
            for path in gone:  # only now: an old checkpoint must stay until the new one is here
                if path not in in_the_way:
                    self._remove(path)
        except OSError as error:
            raise TransferError(f"it cannot be written here ({error}). Fix that") from None
        return sizes if entries else None

    def take_as_copied(self, pod: str, remote: PurePosixPath, local: Path, call: Call) -> None:
        """For files that have just gone the other way."""
        for entry in self._list(pod, remote, local, None, call)[0]:
            self._copied[local / entry.name] = _Copied(pod, remote / entry.name, entry, mark(str(local / entry.name)))

    def _list(
        self, pod: str, remote: PurePosixPath, local: Path, limit: int | None, call: Call
    ) -> tuple[Sequence[Entry], set[str]]:
        """The entries, and the names of the executable ones."""
        asked = {pod: self._pool.send(pod, ListFiles(path=str(remote), limit=limit))}
        listed = self._pool.collect(call, f"the list of {local.name}", asked)[pod]
        return _checked(listed.entries), set(listed.executable)

    def _is_current(self, path: Path, entry: Entry) -> bool:
        """An edit here stands until the pod's file changes."""
        return path in self._copied and self._copied[path].entry[1:] == entry[1:] and os.path.exists(path)

    def _remove(self, path: Path) -> None:
        copied = self._copied.pop(path)
        with contextlib.suppress(OSError):  # what the user has edited, or put in a folder, stays
            if copied.entry.size is None:
                path.rmdir()
            elif copied.local_mark == mark(str(path)):
                path.unlink()

    def _copy(
        self, pod: str, remote: PurePosixPath, local: Path, due: dict[Path, Entry], executable: set[str], call: Call
    ) -> None:
        local.parent.mkdir(parents=True, exist_ok=True)
        files = {path: entry for path, entry in due.items() if entry.size is not None}
        total = sum(entry.size or 0 for entry in files.values())
        if total > shutil.disk_usage(local.parent).free:
            raise OSError(f"{local.parent} has less than {phrases.size(total)} free")
        folders = sorted(due.keys() - files.keys())
        pieces = [
            piece for each in files.values() for piece in _cut(str(remote / each.name), each.size or 0, each.version)
        ]
        copied = list(folders)
        unsettled: list[Path] = []
        new = [folder for folder in folders if folder != local and not folder.exists()]
        with (
            contextlib.closing(_read(self._pool, pod, pieces, local.name, call)) as contents,
            PendingFolders(new) as pending,
        ):
            try:
                for folder in folders:
                    pending.place_for(folder).mkdir(exist_ok=True)
                for path, entry in files.items():
                    parts = (next(contents) for _ in range(0, entry.size or 1, BATCH_BYTES))
                    is_whole = write_whole(pending.place_for(path), parts, entry.version, entry.name in executable)
                    (copied if is_whole else unsettled).append(path)
                # A folder that is always being written to, as one of logs is, comes as it is the second time.
                changing = {folder for path in unsettled for folder in path.parents}
                pending.show(but=changing - self._ever_unsettled)
                self._ever_unsettled |= changing
            finally:
                for path in filter(os.path.exists, copied):
                    self._copied[path] = _Copied(pod, remote / due[path].name, due[path], mark(str(path)))
        if unsettled:
            names = phrases.listing((path.name for path in unsettled), most=3)
            raise StillWritten(f"{names} changed during the copy. The rest is in {local}")


def read_value(pool: Pool, pod: str, file: str, size: int, what: str, call: Call) -> bytes:
    """A value that was too large for its reply. Its file is removed."""
    parts = list(_read(pool, pod, list(_cut(file, size, None)), what, call, remove=True))
    if any(part is None for part in parts):
        raise TransferError("its file in the pod was changed. Try again")
    return b"".join(filter(None, parts))


def _cut(path: str, size: int, version: int | None) -> Iterator[ReadPiece]:
    for offset in range(0, size or 1, BATCH_BYTES):
        yield path, offset, min(BATCH_BYTES, size - offset), version


def _read(
    pool: Pool, pod: str, pieces: Sequence[ReadPiece], what: str, call: Call, *, remove: bool = False
) -> Generator[memoryview | None, None, None]:
    """Each piece's content, in order; None where its file has changed."""
    groups: list[list[ReadPiece]] = []
    sizes: list[int] = []
    for piece in pieces:
        if not groups or sizes[-1] >= BATCH_BYTES or len(groups[-1]) >= BATCH_PIECES:
            groups.append([])
            sizes.append(0)
        groups[-1].append(piece)
        sizes[-1] += piece[2]
    sent: Iterator[Sent[Content]] = (
        ({pod: pool.send(pod, ReadFiles(pieces=group, remove=remove and group is groups[-1]))}, size)
        for group, size in zip(groups, sizes, strict=True)
    )
    with contextlib.closing(answers_to(sent, pool, call, what, sum(sizes))) as replies:
        for answers, group in zip(replies, groups, strict=True):
            rest, changed = memoryview(answers[pod].body), set(answers[pod].changed)
            for index, (_, _, length, _) in enumerate(group):
                yield None if index in changed or len(rest) < length else rest[:length]
                rest = rest[0 if index in changed else length :]


def _checked(entries: Sequence[Entry]) -> Sequence[Entry]:
    for name, size, _ in entries:
        first, *parts = name.split("/")
        if first != "." or {"", ".", ".."} & set(parts) or "\0" in name or (size or 0) < 0:
            raise TransferError(f"the pod listed a file that lies outside it ({phrases.excerpt(name)!r})")
    return entries
