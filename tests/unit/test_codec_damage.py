"""Whatever a pod sends, decoding gives data or a CodecError."""

import contextlib
import functools
import json
import os
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.values import SAMPLES, build, repeatable

from sos_k8strain.runtime.codec import CodecError, Encoded, decode, encode
from sos_k8strain.runtime.codec.format import HEAD, MARK

HUGE = 10**12
HUGE_RANGE = {"py.range": [0, HUGE, 1]}
HUGE_INDEX = {"pandas.RangeIndex": [HUGE_RANGE, None]}
NO_ATTRIBUTES = {"py.dict": [[], []]}


def message(tree, blobs=b""):
    text = tree if isinstance(tree, bytes) else json.dumps(tree).encode()
    return HEAD.pack(MARK, len(text)) + text + blobs


def dtype(text):
    return {"numpy.dtype": [text, None]}


def empty_array(text, shape=(0,)):
    return {"numpy.array": [dtype(text), shape, "C", [0, 0]]}


OBJECT_FIELD = [{"py.tuple": [["a", dtype("|O"), 0]]}]
DAMAGED = {
    "empty": b"",
    "cut short": encode(b"abc")[:-1],
    "too long": encode(b"abc") + b"d",
    "deep": message(b"[" * 10**5),
    "no tag": message({}),
    "unknown part": message({"os.system": ["true"]}),
    "unknown name": message({"py.eval": ["1"]}),
    "unknown factory": message({"std.defaultdict": ["exit", NO_ATTRIBUTES]}),
    "unknown offset": message({"calendar.offset": ["__class__", 1, False, NO_ATTRIBUTES]}),
    "hidden method": message({"std.OrderedDict": [NO_ATTRIBUTES, {"py.dict": [["items"], [1]]}]}),
    "zone as a path": message({"time.zone": ["../UTC"]}),
    "pointers": message({"numpy.array": [dtype("|O"), [1], "C", [0, 8]]}, b"A" * 8),
    "pointers in a field": message(
        {"numpy.array": [{"numpy.struct": [OBJECT_FIELD, 8, False]}, [1], "C", [0, 8]]}, b"A" * 8
    ),
    "one blob twice": message([{"py.bytes": [[0, 1]]}] * 2, b"a"),
    "huge tuple": message({"py.tuple": [HUGE_RANGE]}),
    "huge bytearray": message({"py.bytearray": [HUGE]}),
    "huge array": message(empty_array("<f8", [HUGE])),
    "huge padding": message({"numpy.records": [{"numpy.struct": [OBJECT_FIELD, 2**30, False]}, [1], [None]]}),
    "huge series": message({"pandas.Series": [empty_array("<f8"), HUGE_INDEX, None, NO_ATTRIBUTES, True]}),
    "huge series of nothing": message(
        {"pandas.Series": [empty_array("|S0", [HUGE]), HUGE_INDEX, None, NO_ATTRIBUTES, True]}
    ),
    "huge categories": message({"column.categorical": [empty_array("|i1"), HUGE_INDEX, False]}),
    "huge level": message({"pandas.MultiIndex": [[HUGE_INDEX], [empty_array("|i1")], [None]]}),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_damaged_data_is_refused(name):
    with pytest.raises(CodecError, match="damaged"):
        decode(DAMAGED[name])


def test_nesting_is_bounded():
    data = encode(1)
    for _ in range(20):
        data = encode(Encoded(data, {}))
    with pytest.raises(CodecError, match="wrapped more than"):
        decode(data)


@pytest.mark.parametrize("wrap", [lambda data: data, lambda data: encode([Encoded(data, {})])])
def test_a_pickle_runs_only_when_allowed(wrap, tmp_path):
    class Hostile:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    data = wrap(encode(Hostile(), pickles=True))
    with pytest.raises(CodecError, match="could run code"):
        decode(data)
    assert not (tmp_path / "ran").exists()
    decode(data, pickles=True)
    assert (tmp_path / "ran").exists()


@functools.cache
def encoded(source):
    return encode(build(source))


@pytest.mark.filterwarnings("ignore")
@settings(repeatable, max_examples=200)
@given(st.sampled_from(SAMPLES), st.integers(0, sys.maxsize), st.sampled_from(b"019-[]SOf") | st.integers(0, 255))
def test_a_corrupted_byte_gives_a_value_or_a_refusal(source, position, byte):
    data = bytearray(encoded(source))
    data[position % len(data)] = byte
    with contextlib.suppress(CodecError):
        decode(data)


def argument_places(tree):
    for key, child in enumerate(tree) if type(tree) is list else tree.items() if type(tree) is dict else ():
        yield tree, key
        yield from argument_places(child)


@pytest.mark.filterwarnings("ignore")
@settings(repeatable, max_examples=200)
@given(st.sampled_from(SAMPLES), st.integers(0, sys.maxsize), st.sampled_from([HUGE, -1, HUGE_RANGE, HUGE_INDEX, "O"]))
def test_a_swapped_argument_gives_a_value_or_a_refusal(source, position, swapped):
    data = encoded(source)
    end = HEAD.size + HEAD.unpack_from(data)[1]
    tree = json.loads(data[HEAD.size : end].decode(errors="surrogatepass"))
    places = list(argument_places(tree))
    holder, key = places[position % len(places)]
    holder[key] = swapped
    try:
        decode(message(tree, data[end:]))
    except CodecError as error:
        if "not enough memory" in str(error):
            raise
