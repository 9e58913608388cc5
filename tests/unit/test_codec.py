"""Python's own types, the limit, and the options."""

import collections
import dataclasses
import subprocess
import sys
import tracemalloc
from datetime import datetime
from pathlib import Path

import dateutil.tz
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from support.values import STANDARD_SAMPLES, assert_same, build, plain_values, repeatable

from sos_k8strain.runtime.codec import CodecError, Encoded, MissingLibrary, Table, decode, encode


@repeatable
@given(plain_values)
def test_value_and_type_survive(value):
    assert repr(decode(encode(value))) == repr(value)


@pytest.mark.parametrize("source", STANDARD_SAMPLES)
def test_the_standard_library_s_types(source):
    assert_same(decode(encode(build(source))), build(source))


@pytest.mark.parametrize("buffer", [bytes, bytearray, memoryview])
def test_any_buffer_decodes(buffer):
    assert decode(buffer(encode([b"a", -(10**5000)]))) == [b"a", -(10**5000)]


def test_equal_sets_give_equal_bytes():
    assert list({0, 8}) != list({8, 0})
    assert encode({0, 8}) == encode({8, 0})


@pytest.mark.parametrize(
    "zone", [dateutil.tz.gettz("Europe/Paris"), dateutil.tz.UTC, dateutil.tz.tzoffset("x", 60), dateutil.tz.tzlocal()]
)
def test_dateutil_s_zones_keep_the_instant(zone):
    moment = datetime(2024, 10, 27, 2, 30, tzinfo=zone, fold=1)
    assert decode(encode(moment)).isoformat() == moment.isoformat()


def test_paths_are_collected_and_renamed():
    paths = set()
    data = encode({"train": [Path("a")], "out": Path("b"), "text": "a"}, paths=paths)
    assert paths == {"a", "b"}
    assert decode(data, {"a": "/copy"}) == {"train": [Path("/copy")], "out": Path("b"), "text": "a"}


def test_keys_are_never_merged():
    with pytest.raises(CodecError, match="would be equal"):
        decode(encode({Path("a"): 1, Path("b"): 2}, paths=set()), {"a": "b"})


def test_encoded_values_keep_their_own_paths():
    data = encode(Path("a"), paths=set())
    assert decode(encode([Encoded(data, {"a": "/0"}), Encoded(data, {})]), {"a": "/x"}) == [Path("/0"), Path("a")]


def test_a_table_arrives_as_a_frame():
    columns = {"i": [1, 2], "f": [1, None], "s": ["a", None], "b": [True, False], "m": [1, "a"], "n": [None, None]}
    expected = pd.DataFrame(columns).astype({"n": float})
    assert_same(decode(encode(Table(columns))), expected)
    assert_same(decode(encode(Table({"a": []}))), pd.DataFrame({"a": np.zeros(0)}))
    assert decode(encode(Table({"a": [2**64 + 1, 1]})))["a"].tolist() == [2**64 + 1, 1]
    assert decode(encode(Table({}))).shape == (0, 0)


def test_plain_values_and_tables_load_no_library():
    code = """
import sys
from sos_k8strain.runtime.codec import Table, decode, encode
encode(Table({"a": [1.5]})), decode(encode({"a": (1, b"")}))
print(*sys.modules)
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"numpy", "pandas", "torch", "cloudpickle", "pickle", "decimal", "zoneinfo", "ctypes"}


def test_a_missing_library_is_named(monkeypatch):
    data = encode(Table({"a": [1]}))
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(MissingLibrary, match=r"^it needs pandas, which is not installed there$") as caught:
        decode(data)
    assert caught.value.library == "pandas"


def cycle():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: [object()], "holds a value of type object"),
        (lambda: iter("secret"), "is a value of type str_"),
        (lambda: dataclasses.make_dataclass("Config", [])(), "dataclasses.asdict() of it, or write %pickle=true"),
        (lambda: type("Name", (str,), {})("secret"), "type Name. Send str() of it"),
        (lambda: collections.defaultdict(lambda: 0), "Send dict() of it"),
        (lambda: np.zeros(1).view(np.recarray), "Send numpy.array() of it"),
        (lambda: pd.Series([1], dtype="Sparse[int]"), "dtype SparseDtype. Convert it"),
        (lambda: Path("secret"), "or str(path)"),
        (lambda: Table({"a": [1], "b": []}), "differ in length"),
        (cycle, "holds itself"),
        (lambda: [[["x" * 1000] * 1000] * 1000] * 1000, "over the limit of 256 MiB. Save it to a file"),
    ],
)
def test_a_refusal_says_what_to_do(make, advice):
    with pytest.raises(CodecError) as caught:
        encode(make())
    assert advice in str(caught.value)
    assert "secret" not in str(caught.value)
    assert not str(caught.value).endswith(".")


@pytest.mark.parametrize(
    "source",
    [
        "'é' * 10**6",
        "[0.5] * 10**6",
        "dict.fromkeys(range(10**5))",
        "[np.ones((100, 100))[:, ::2]] * 2",
        "np.broadcast_to(1.0, (10**6, 10**6))",
        "np.broadcast_to(None, 10**9)",
        "pd.DataFrame({'a': np.ones(20_000), 'b': np.ones(20_000)})",
        "pd.Series(['x' * 10**5] * 10)",
    ],
)
def test_an_oversized_value_is_refused_before_it_is_copied(source):
    value = build(source)
    encode(build("[{}, np.ones(1), pd.DataFrame({'a': ['x']})]"))  # loads the parts
    tracemalloc.start()
    try:
        with pytest.raises(CodecError, match="over the limit of 64 KiB"):
            encode(value, limit=64 << 10)
        assert tracemalloc.get_traced_memory()[1] < 30_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("source", [*STANDARD_SAMPLES, "np.ones(9)", "pd.DataFrame({'a': ['x'] * 99, 'b': 1})"])
def test_the_limit_is_exact(source):
    value = build(source)
    data = encode(value)
    assert encode(value, limit=len(data)) == data
    with pytest.raises(CodecError, match="over the limit"):
        encode(value, limit=len(data) - 1)
