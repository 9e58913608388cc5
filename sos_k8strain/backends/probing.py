"""Asks an agent one question, on a connection of its own."""

import contextlib
from typing import Any

from sos_k8strain.backends.contract import PodGroup
from sos_k8strain.core.stream import Stream
from sos_k8strain.runtime.protocol.wire import PROTOCOL, Frame, FrameReader, WireError, frame


def peek(group: PodGroup, pod: str, token: str) -> dict[str, Any]:
    """Where the pod's run stands. This disturbs no kernel that is attached. Raises OSError."""
    with contextlib.closing(group.connect(pod)) as stream:
        answer = ask(stream, frame("hello", protocol=PROTOCOL, token=token, after=0, peek=True))
    if answer.type != "state":
        raise ConnectionRefusedError(answer.header.get("reason"))
    return answer.header


def ask(stream: Stream, question: Frame) -> Frame:
    stream.send(question.pack())
    reader = FrameReader()
    try:
        while (answer := reader.pop()) is None:
            reader.feed(stream.receive())
    except WireError as error:
        raise ConnectionError(str(error)) from None
    return answer
