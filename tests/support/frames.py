"""Frames with exactly the fields that a test names, as any peer could send them."""

from sos_k8strain.runtime.protocol.wire import Frame


def frame(kind, body=b"", /, **fields):
    return Frame({"type": kind, **fields}, body)
