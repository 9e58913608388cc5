import collections
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from support.values import plain_values, repeatable

from sos_k8strain.runtime.codec import VALUE_LIMIT, CodecError, decode, encode
from sos_k8strain.runtime.saving import SAVED_EACH, SAVED_IN_ALL, save_values


@repeatable
@given(plain_values)
def test_value_and_type_survive(value):
    assert repr(decode(encode(value))) == repr(value)


@pytest.mark.parametrize(
    "value", [{1, 2}, frozenset({(1,)}), {"dict": [1]}, "\udc80", pytest.param(-(10**5000), id="long"), {(1, 2): {}}]
)
def test_awkward_values(value):
    assert decode(encode(value)) == value
    assert type(decode(encode(value))) is type(value)


def test_numpy_scalars_become_plain():
    assert repr(decode(encode([np.float32(0.5), np.float64(1), np.int64(3), np.bool_(True)]))) == "[0.5, 1.0, 3, True]"


def test_paths_are_collected_and_renamed():
    paths = set()
    data = encode({"train": [Path("a")], "out": Path("b"), "text": "a"}, paths=paths)
    assert paths == {"a", "b"}
    assert decode(data, {"a": "/copy"}) == {"train": [Path("/copy")], "out": Path("b"), "text": "a"}


def cycle():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: np.zeros(3), "type ndarray. Convert it with .item() or .tolist()"),
        (lambda: [object()], "holds a value of type object"),
        (lambda: collections.Counter("a"), "type Counter"),
        (lambda: Path("a"), "only travel into ranks"),
        (cycle, "holds itself"),
        (lambda: "x" * (VALUE_LIMIT + 1), "over the limit of 16 MiB"),
        (lambda: [[["x" * 1000] * 1000] * 1000] * 1000, "over the limit of 16 MiB"),
    ],
)
def test_a_refusal_says_what_to_do(make, advice):
    with pytest.raises(CodecError) as caught:
        encode(make())
    assert advice in str(caught.value)


@pytest.mark.parametrize(
    "data", [b"", b'{"eval": "1"}', b'{"dict": 1}', b"{}", b"\xff", pytest.param(b"[" * 10**5, id="deep")]
)
def test_damaged_data_is_refused(data):
    with pytest.raises(CodecError, match="damaged"):
        decode(data)


def test_saved_values_are_bounded_and_numbers_come_first():
    namespace = {"accuracy": 0.9, "big": "x" * SAVED_EACH, "model": object(), "__name__": "__main__"}
    saved = save_values(namespace | {f"text{index}": "x" * 60_000 for index in range(40)})
    assert {"accuracy", "text39"} <= saved.keys()
    assert not {"big", "model", "__name__", "text0"} & saved.keys()
    assert sum(map(len, saved.values())) <= SAVED_IN_ALL
