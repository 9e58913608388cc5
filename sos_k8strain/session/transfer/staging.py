"""Copies files and large values into every pod."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from sos_k8strain.core import phrases
from sos_k8strain.core.errors import TransferError
from sos_k8strain.runtime.protocol.commands import Entry, Stage, Staged
from sos_k8strain.runtime.protocol.paths import COPIES
from sos_k8strain.runtime.storage.exports import executable_among, version_of
from sos_k8strain.session.base.call import Call
from sos_k8strain.session.pool.pool import Copy, Pool
from sos_k8strain.session.transfer.pipeline import BATCH_BYTES, BATCH_PIECES, Sent, answers_to
from sos_k8strain.session.transfer.scanning import Scan

_Piece = tuple[str, bytes | memoryview | None]


def stage_paths(pool: Pool, contents: Mapping[str, Scan], variable: str, call: Call) -> dict[str, dict[str, str]]:
    """Returns, for each pod, where each path's copy lies. Content that the pool has already is not sent again."""
    sent = []
    for content in contents.values():
        if content.key not in pool.copies:
            pool.copies[content.key] = Copy(_folders(_send_once_each(pool, content, variable, call)), content.source)
            sent.append(content)
    if sent:
        what = sent[0].source if len(sent) == 1 else f"{len(sent)} paths"
        amount = phrases.files([size for content in sent for size in content.sizes])
        call.screen.note(f"{variable}: copied {what} ({amount}) to {phrases.each_pod(len(pool.labels))}, read-only.")
    return {
        pod: {literal: f"{pool.copies[each.key].folders[pod]}/{each.source.name}" for literal, each in contents.items()}
        for pod in pool.labels
    }


def _send_once_each(pool: Pool, content: Scan, variable: str, call: Call) -> dict[str, Staged]:
    stage, root = Stage(key=content.key), content.source.parent
    answers = send_files(pool, stage.replace(links=content.links), root, content.distinct, variable, call)
    if content.links and not all(answer.has_linked for answer in answers.values()):  # an earlier release's agent
        return send_files(pool, stage, root, content.entries, variable, call)
    return answers


def _folders(answers: Mapping[str, Staged]) -> dict[str, str]:
    return {pod: answer.folder for pod, answer in answers.items()}


def stage_value(pool: Pool, key: str, data: bytes | memoryview, variable: str, call: Call) -> dict[str, str]:
    """Returns the file that holds it in each pod."""
    if key not in pool.copies and pool.group.shares_files:
        with contextlib.suppress(OSError):  # the agents then try, and say what is wrong
            pool.copies[key] = Copy(_write_here(pool, key, data), None)
    if key not in pool.copies:
        pieces = (("value", memoryview(data)[at : at + BATCH_BYTES]) for at in range(0, len(data), BATCH_BYTES))
        pool.copies[key] = Copy(_folders(_send(pool, Stage(key=key), pieces, len(data), variable, call)), None)
    return {pod: f"{folder}/value" for pod, folder in pool.copies[key].folders.items()}


def _write_here(pool: Pool, key: str, data: bytes | memoryview) -> dict[str, str]:
    """Local pods are on this machine, so one file serves them all."""
    folders = {pod: os.path.join(pool.folders[pod].root, COPIES, key) for pod in pool.labels}
    first, *others = (Path(folder, "value") for folder in folders.values())
    for folder in folders.values():
        os.makedirs(folder)
    first.write_bytes(data)
    for other in others:
        other.hardlink_to(first)
    return folders


def send_files(
    pool: Pool, stage: Stage, root: Path, entries: Sequence[Entry], what: str, call: Call
) -> dict[str, Staged]:
    """`stage` says where they go. Returns each pod's answer."""
    total = sum(entry.size or 0 for entry in entries)
    stage = stage.replace(executable=executable_among(str(root), entries))
    return _send(pool, stage, _read(root, entries, what), total, what, call)


def _send(pool: Pool, stage: Stage, pieces: Iterable[_Piece], total: int, what: str, call: Call) -> dict[str, Staged]:
    def batches() -> Iterator[Sent[Staged]]:
        names: list[tuple[str, int | None]] = []
        parts: list[bytes | memoryview] = []
        size, first = 0, True
        for name, piece in pieces:
            names.append((name, None if piece is None else len(piece)))
            parts.append(piece or b"")
            size += len(parts[-1])
            if size >= BATCH_BYTES or len(names) >= BATCH_PIECES:
                yield pool.send_all(Stage(body=b"".join(parts), key=stage.key, pieces=names, first=first)), size
                names, parts, size, first = [], [], 0, False
        last = stage.replace(body=b"".join(parts), pieces=names, first=first, last=True)
        yield pool.send_all(last), size

    *_, last_answers = answers_to(batches(), pool, call, what, total)
    return last_answers


def _read(root: Path, entries: Sequence[Entry], what: str) -> Iterator[_Piece]:
    for entry in entries:
        if entry.size is None:
            yield entry.name, None
            continue
        path = root / entry.name
        try:
            with open(path, "rb") as file:
                for _ in range(0, entry.size or 1, BATCH_BYTES):
                    yield entry.name, file.read(BATCH_BYTES)
                status = os.fstat(file.fileno())
        except OSError as error:
            raise TransferError(f"{what} cannot be sent: {error}. Make it readable.") from None
        if (status.st_size, version_of(status)) != (entry.size, entry.version):
            raise TransferError(f"{what} cannot be sent: {path} changed as it was copied.")
