"""Objects that have no exact form."""

import sys
import threading
import types
import uuid
from pathlib import Path

import numpy as np
import pytest

from sos_k8strain.runtime.codec import CodecError, MissingLibrary, decode, encode, pickle

CELL = """
import dataclasses
scale = 3

@dataclasses.dataclass
class Config:
    data: object

def triple(x):
    return scale * x
"""


@pytest.fixture
def new_main(monkeypatch):
    def replace(code=""):
        main = types.ModuleType("__main__")
        monkeypatch.setitem(sys.modules, "__main__", main)
        exec(code, vars(main))
        return main

    return replace


def through(value):
    return decode(encode(value, pickles=True), pickles=True)


def test_only_what_has_no_form_is_pickled():
    assert decode(encode({"a": np.int8(1)}, pickles=True)) == {"a": 1}
    value = {"id": [uuid.UUID(int=1)], "array": np.array([slice(1)], object)}
    assert repr(through(value)) == repr(value)


def test_a_cycle_is_pickled_whole():
    value = {"a": 1}
    value["self"] = value
    found = through(value)
    assert found["self"] is found


def test_an_array_that_an_object_holds_twice_stays_one():
    array = np.ones(2)
    found = through(slice(array, array))
    assert found.start is found.stop


def test_a_cell_s_code_goes_by_value_with_its_paths(new_main):
    main, paths = new_main(CELL), set()
    data = encode([main.Config(Path("a")), main.triple, lambda: 1], paths=paths, pickles=True)
    new_main("def triple(x): return None")
    config, triple, one = decode(data, {"a": "/copy"}, pickles=True)
    assert (paths, config.data, triple(2), one()) == ({"a"}, Path("/copy"), 6, 1)


@pytest.mark.parametrize("obstacle", ["another Python", "no cloudpickle"])
def test_where_code_cannot_load_only_a_class_of_the_same_name_will_do(new_main, monkeypatch, obstacle):
    main = new_main(CELL)
    instance, function = encode(main.Config(1), pickles=True), encode(main.triple, pickles=True)
    if obstacle == "another Python":
        monkeypatch.setattr(pickle, "_PYTHON", "3.99")
    else:
        monkeypatch.setitem(sys.modules, "cloudpickle", None)
    refusal = r"Python 3\.99 cannot run|needs cloudpickle"
    new_main()
    with pytest.raises(CodecError, match=refusal):
        decode(instance, pickles=True)
    main = new_main(CELL)
    assert decode(instance, pickles=True) == main.Config(1)
    with pytest.raises(CodecError, match=refusal):
        decode(function, pickles=True)


def test_a_sender_without_cloudpickle(new_main, monkeypatch):
    monkeypatch.setitem(sys.modules, "cloudpickle", None)
    main = new_main(CELL)
    with pytest.raises(CodecError, match="install cloudpickle"):
        encode(main.triple, pickles=True)
    data = encode(main.Config(1), pickles=True)
    assert decode(data, pickles=True) == main.Config(1)
    new_main()
    with pytest.raises(CodecError, match="needs the class Config"):
        decode(data, pickles=True)


def test_failures_give_the_reason(monkeypatch):
    with pytest.raises(CodecError, match=r"type lock cannot be pickled \(TypeError"):
        encode(threading.Lock(), pickles=True)
    data = encode(uuid.UUID(int=1), pickles=True)
    monkeypatch.delattr(uuid, "UUID")
    with pytest.raises(CodecError, match=r"could not be unpickled \(AttributeError.*same versions"):
        decode(data, pickles=True)
    monkeypatch.setitem(sys.modules, "uuid", None)
    with pytest.raises(MissingLibrary, match="it needs uuid"):
        decode(data, pickles=True)


@pytest.mark.parametrize("content", [b"x" * 10**5, list(range(10**5)), np.broadcast_to(1, 10**12)], ids=type)
def test_a_pickle_is_bounded(content):
    with pytest.raises(CodecError, match="over the limit of 64 KiB"):
        encode(slice(content), limit=64 << 10, pickles=True)
