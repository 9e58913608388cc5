import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.values import repeatable

from sos_k8strain.runtime.events import EventLog
from sos_k8strain.runtime.wire import FrameReader, WireError, frame


@repeatable
@given(st.lists(st.tuples(st.text(), st.binary())), st.integers(1, 50))
def test_frames_survive_any_cutting(contents, step):
    frames = [frame("output", body, text=text) for text, body in contents]
    data = b"".join(each.pack() for each in frames)
    reader, found = FrameReader(), []
    for start in range(0, len(data), step):
        reader.feed(data[start : start + step])
        found += iter(reader.pop, None)
    assert found == frames


@pytest.mark.parametrize(
    "data", [struct.pack(">II", 2, 99), *(struct.pack(">II", 2, 0) + h for h in (b"{}", b"[]", b"{{"))]
)
def test_an_oversized_or_malformed_frame_is_refused(data):
    reader = FrameReader(limit=100)
    reader.feed(data)
    with pytest.raises(WireError):
        reader.pop()


def replay(log, seq):
    reader = FrameReader()
    while event := log.next_after(seq):
        seq, data = event
        reader.feed(data)
    return [(event.header["seq"], event.type) for event in iter(reader.pop, None)]


def test_a_full_log_drops_old_output_and_keeps_other_events_until_seen():
    log = EventLog(limit=3000)
    for kind in ("output", "done", *["output"] * 10):
        log.append(frame(kind, b"x" * 1000))
    assert replay(log, 0) == [(2, "done"), (10, "output"), (11, "output"), (12, "output")]
    assert replay(log, 11) == [(12, "output")]
    log.mark_seen(2)
    assert replay(log, 0)[0] == (10, "output")
