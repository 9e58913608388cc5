import struct

import pytest
from fuzz.invariants import check_stream
from hypothesis import given
from hypothesis import strategies as st
from support.frames import frame
from support.values import repeatable

from sos_k8strain.runtime.agent.event_buffer import EventLog
from sos_k8strain.runtime.protocol.events import Done, Output
from sos_k8strain.runtime.protocol.wire import FRAME_LIMIT, FrameReader, WireError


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


def test_a_header_nested_too_deeply_for_python_is_refused():
    reader = FrameReader()
    reader.feed(struct.pack(">II", 100_000, 0) + b"[" * 100_000)
    with pytest.raises(WireError):
        reader.pop()


HEADERS = [b'{"type":"a"}', b'{"type":"\xff"}', b'{"type":1}', b'["type"]', b"", b"9" * 5000]
NEAR_FRAMES = st.builds(
    lambda header, body: struct.pack(">II", len(header), len(body)) + header + body,
    st.just(HEADERS[0]) | st.sampled_from(HEADERS),
    st.binary(),
)


@repeatable
@given(st.lists(NEAR_FRAMES, max_size=4), st.binary(), st.lists(st.integers(0, 80)))
def test_any_bytes_give_the_same_frames_or_refusal_however_they_are_cut(pieces, tail, cuts):
    check_stream(b"".join(pieces) + tail, cuts, FRAME_LIMIT)


@repeatable
@given(st.integers(0, 2**32 - 1), st.integers(0, 2**32 - 1))
def test_the_first_eight_bytes_decide_whether_a_frame_is_too_large(header_size, body_size):
    fits, too_small = FrameReader(header_size + body_size), FrameReader(header_size + body_size - 1)
    for reader in (fits, too_small):
        reader.feed(struct.pack(">II", header_size, body_size))
    with pytest.raises(WireError, match="over the limit"):
        too_small.pop()
    if header_size or body_size:
        assert fits.pop() is None


def replay(log, seq):
    reader = FrameReader()
    while event := log.next_after(seq):
        seq, data = event
        reader.feed(data)
    return [(event.header["seq"], event.type) for event in iter(reader.pop, None)]


def test_a_full_log_drops_old_output_and_keeps_other_events_until_seen():
    log = EventLog(limit=3000)
    for kind in (Output, Done, *[Output] * 10):
        log.append(kind(body=b"x" * 1000))
    assert replay(log, 0) == [(2, "done"), (10, "output"), (11, "output"), (12, "output")]
    assert replay(log, 11) == [(12, "output")]
    log.mark_seen(2)
    assert replay(log, 0)[0] == (10, "output")
