"""Copies surveyed paths into every pod."""

import os
from collections import deque
from collections.abc import Iterator, Mapping

from sos_k8strain.model import phrases
from sos_k8strain.model.errors import TransferError
from sos_k8strain.runtime.wire import Frame, frame
from sos_k8strain.session.call import Call
from sos_k8strain.session.pool import ANSWER_SECONDS, NO_ANSWER, Pool
from sos_k8strain.session.survey import Survey, version_of

_BATCH_BYTES = 1 << 19
_BATCH_PIECES = 500
_BATCHES_IN_FLIGHT = 8  # keeps a distant cluster busy, and bounds the kernel's memory


def stage(pool: Pool, contents: Mapping[str, Survey], variable: str, call: Call) -> dict[str, dict[str, str]]:
    """Returns, for each pod, where each path's copy lies. Content that the pool has already is not sent again."""
    sent = []
    for content in contents.values():
        if content.key not in pool.copies:
            pool.copies[content.key] = _send(pool, content, variable, call)
            sent.append(content)
    if sent:
        sizes = [size for content in sent for size in content.sizes]
        what = sent[0].source if len(sent) == 1 else f"{len(sent)} paths"
        amount = f"{phrases.count(len(sizes), 'file')}, {phrases.size(sum(sizes))}"
        pods = f"each of {len(pool.labels)} pods" if len(pool.labels) > 1 else "the pod"
        call.screen.note(f"{variable}: copied {what} ({amount}) to {pods}, read-only.")
    return {
        pod: {literal: f"{pool.copies[each.key][pod]}/{each.source.name}" for literal, each in contents.items()}
        for pod in pool.labels
    }


def _send(pool: Pool, content: Survey, variable: str, call: Call) -> dict[str, str]:
    total = phrases.size(sum(content.sizes))
    arrived = 0
    batches = _batches(content, variable)
    in_flight: deque[tuple[dict[str, int], int]] = deque()
    with call.wait(variable, ANSWER_SECONDS, NO_ANSWER) as wait:
        while True:
            while len(in_flight) < _BATCHES_IN_FLIGHT and (batch := next(batches, None)):
                in_flight.append((pool.send_all(batch), len(batch.body)))
            wait.what = f"{variable} to be copied: {phrases.size(arrived)} of {total}{pool.trouble()}"
            wait.tick()
            if (answers := pool.answers(in_flight[0][0])) is None:
                pool.listen()
                continue
            arrived += in_flight.popleft()[1]
            wait.renew()
            if "folder" in answers[pool.labels[0]].header:
                return {pod: answer.header["folder"] for pod, answer in answers.items()}


def _batches(content: Survey, variable: str) -> Iterator[Frame]:
    pieces: list[tuple[str, int | None]] = []
    data = bytearray()
    first = True
    for name, piece in _pieces(content, variable):
        pieces.append((name, None if piece is None else len(piece)))
        data += piece or b""
        if len(data) >= _BATCH_BYTES or len(pieces) >= _BATCH_PIECES:
            yield frame("stage", bytes(data), key=content.key, pieces=pieces, first=first, last=False)
            pieces, data, first = [], bytearray(), False
    yield frame("stage", bytes(data), key=content.key, pieces=pieces, first=first, last=True)


def _pieces(content: Survey, variable: str) -> Iterator[tuple[str, bytes | None]]:
    for entry in content.entries:
        if entry.size is None:
            yield entry.name, None
            continue
        path = content.source.parent / entry.name
        try:
            with open(path, "rb") as file:
                for _ in range(0, entry.size or 1, _BATCH_BYTES):
                    yield entry.name, file.read(_BATCH_BYTES)
                status = os.fstat(file.fileno())
        except OSError as error:
            raise TransferError(f"{variable} cannot travel: {error}. Make it readable.") from None
        if (status.st_size, version_of(status)) != (entry.size, entry.version):
            raise TransferError(f"{variable} cannot travel: {path} changed as it was copied.")
