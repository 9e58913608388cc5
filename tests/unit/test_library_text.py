import itertools

from hypothesis import given
from hypothesis import strategies as st
from support.values import repeatable

from sos_k8strain.runtime.protocol.library_text import BEGIN, END, Splitter

# The third and fourth begin with the same bytes as the marks.
TEXTS = st.text("a\n\ufdfc\ufeffé", max_size=4)


@repeatable
@given(st.lists(st.tuples(TEXTS, st.booleans())), st.lists(st.integers(1, 7), min_size=1))
def test_every_byte_keeps_its_writer_however_the_stream_is_cut(writes, sizes):
    data = "".join(f"{BEGIN}{text}{END}" if by_library else text for text, by_library in writes).encode()
    splitter, pieces = Splitter(), []
    for size in itertools.cycle(sizes):
        pieces += splitter.feed(data[:size])
        if not (data := data[size:]):
            break
    found = [(byte, by_library) for text, by_library in pieces for byte in text]
    assert found == [(byte, by_library) for text, by_library in writes for byte in text.encode()]


def test_a_library_s_writes_are_joined_and_an_unfinished_character_is_not_lost():
    splitter = Splitter()
    assert splitter.feed(f"{BEGIN}a{END}{BEGIN}b{END}c".encode() + b"\xef") == [(b"ab", True), (b"c", False)]
    assert splitter.feed(b"") == [(b"\xef", False)]
