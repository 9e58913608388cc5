"""NumPy's and pandas' values, within one version and between the oldest and the newest."""

import inspect
import subprocess

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support import values
from support.outside import ROOT
from support.values import NUMPY_SAMPLES, PANDAS_SAMPLES, SAMPLES, assert_same, build, repeatable

from sos_k8strain.runtime.codec import decode, encode

NEWEST_ONLY = [
    "np.array([['a', None]], np.dtypes.StringDType(na_object=None))",
    "[pd.Series(['a'], dtype=object), pd.Index(['a'], dtype=object), pd.DataFrame({'a': ['x'], 'b': 1}, dtype=object)]",
    "[pd.Series([datetime(2024, 1, 1)], dtype=object), pd.Series(['a', None], dtype='string[python]')]",
    "[pd.Series(np.array(['3000'], 'M8[s]')), pd.Timestamp('3000-01-01', tz='UTC')]",
]
CELLS = {
    "int16": st.integers(-9, 9),
    "float64": st.floats(),
    "Int64": st.none() | st.integers(-(2**63), 2**63 - 1),
    "str": st.none() | st.text(),
    "category": st.none() | st.sampled_from("abc"),
    "object": st.none() | st.integers() | st.binary(),
    "datetime64[us]": st.none() | st.datetimes(),
}


@st.composite
def frames(draw):
    rows = draw(st.integers(0, 3))
    dtypes = draw(st.lists(st.sampled_from(list(CELLS)), min_size=1, max_size=4))
    index, *columns = (
        pd.Series(draw(st.lists(CELLS[dtype], min_size=rows, max_size=rows)), dtype=dtype) for dtype in dtypes
    )
    frame = pd.DataFrame(dict(enumerate(columns)), index=range(rows))
    frame.index = pd.Index(index, dtype=index.dtype)
    frame.columns = [draw(st.sampled_from(["a", "b", 1])) for _ in columns]
    return frame


@pytest.mark.parametrize("source", NUMPY_SAMPLES + PANDAS_SAMPLES + NEWEST_ONLY)
def test_samples_survive(source):
    assert_same(decode(encode(build(source))), build(source))


@settings(repeatable, max_examples=60)
@given(arrays.arrays(arrays.scalar_dtypes() | arrays.array_dtypes(), arrays.array_shapes(min_dims=0, min_side=0)))
def test_arrays_arrive_writable_and_aligned(array):
    for view in (array, array.T, array[::2] if array.ndim else array):
        _, found = decode(encode([b"odd", view]))
        assert (found.dtype, found.shape, found.tobytes()) == (view.dtype, view.shape, view.tobytes())
        assert found.flags.writeable
        assert found.flags.aligned


@settings(repeatable, max_examples=40)
@given(frames())
def test_frames_survive(frame):
    assert_same(decode(encode(frame)), frame)


def test_a_frame_keeps_its_extras_and_can_be_changed():
    frame = pd.DataFrame({number: [number, 0.5] if number else [1, 2] for number in range(120)})
    frame.attrs["unit"] = "m"
    found = decode(encode(frame.set_flags(allows_duplicate_labels=False)))
    assert (found.attrs, found.flags.allows_duplicate_labels) == ({"unit": "m"}, False)
    found.iloc[0, 0] = found["new"] = 7
    assert found.iloc[0, 0] == 7


@pytest.fixture
def in_oldest():
    """Runs code on Python 3.9, with NumPy 1 and pandas 1, and the codec under the name that it has in a pod."""
    oldest = ROOT / ".venv/oldest/bin/python"
    if not oldest.exists():
        pytest.skip("there is no Python 3.9; tests/run installs one with micromamba")

    def run(code, given=None, before=values.SAMPLE_IMPORTS, **options):
        script = f"""
import sys, types
sys.modules["_k8strain"] = package = types.ModuleType("_k8strain")
package.__path__ = [{str(ROOT / "sos_k8strain/runtime")!r}]
from _k8strain.codec import *
{before}
{inspect.getsource(assert_same)}
given = decode(sys.stdin.buffer.read())
{code}
sys.stdout.buffer.write(encode(result, pickles=True))
"""
        done = subprocess.run([oldest, "-c", script], input=encode(given), capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return decode(done.stdout, **options)

    return run


@pytest.mark.slow
def test_samples_go_to_the_oldest_versions_and_come_from_them(in_oldest):
    code = """
assert np.__version__ < "2" and pd.__version__ < "2"
result = []
for source, data in given:
    print(source, file=sys.stderr)
    assert_same(decode(data), eval(source), same_versions=False)
    result.append(encode(eval(source)))
    assert_same(decode(result[-1]), eval(source))
"""
    results = in_oldest(code, [(source, encode(build(source))) for source in SAMPLES])
    for source, data in zip(SAMPLES, results, strict=True):
        assert_same(decode(data), build(source), same_versions=False)


@pytest.mark.slow
def test_the_oldest_versions_take_the_nearest_dtype_or_refuse(in_oldest):
    code = """
result = []
for data in given:
    try:
        value = decode(data)
        result.append(f"{value.dtype} {value.tolist()}")
    except CodecError as error:
        result.append(str(error))
"""
    sent = [
        np.array(["a"], "T"),
        pd.Series(["a", None], dtype="str"),
        pd.Series(["a", None], dtype="string[pyarrow]"),
        pd.Series(np.array(["2024"], "M8[s]")),
        pd.Series(np.array(["3000"], "M8[s]")),
    ]
    assert in_oldest(code, list(map(encode, sent))) == [
        "object ['a']",
        "object ['a', nan]",
        "string ['a', <NA>]",
        "datetime64[ns] [Timestamp('2024-01-01 00:00:00')]",
        "it holds times that the pandas there cannot count in nanoseconds. Install pandas 2 or later",
    ]


@pytest.mark.slow
def test_pytz_s_zones_keep_the_instant(in_oldest):
    code = """
import pytz
paris, clock = pytz.timezone("Europe/Paris"), datetime(2024, 10, 27, 2, 30)
result = [paris.localize(clock, True), paris.localize(clock, False)]
result += [clock.replace(tzinfo=paris), pytz.utc.localize(clock), pytz.FixedOffset(330).localize(clock)]
"""
    assert [f"{moment:%H:%M%z} {moment.tzinfo}" for moment in in_oldest(code)] == [
        "02:30+0200 Europe/Paris",
        "02:30+0100 Europe/Paris",
        "02:30+0009 UTC+00:09",
        "02:30+0000 UTC",
        "02:30+0530 UTC+05:30",
    ]


@pytest.mark.slow
def test_without_numpy_numbers_still_arrive(in_oldest):
    code = """
result = [decode(given[0])]
for data in given[1:]:
    try:
        decode(data)
    except MissingLibrary as error:
        result.append(error.library)
"""
    sent = [[np.float32(0.5), np.int8(3), np.bool_(True)], np.ones(1), pd.Series([1])]
    found = in_oldest(code, list(map(encode, sent)), before="sys.modules.update(numpy=None, pandas=None)")
    assert repr(found) == "[[0.5, 3, True], 'numpy', 'pandas']"


@pytest.mark.slow
def test_arrays_inside_a_pickle_cross_versions(in_oldest):
    code = """
found = decode(given, pickles=True)
result = slice(found.start + 1, found.stop)
"""
    sent = slice(np.ones(2), pd.DataFrame({"a": ["x"]}))
    found = in_oldest(code, encode(sent, pickles=True), pickles=True)
    assert (found.start.tolist(), found.stop.to_dict("list")) == ([2, 2], {"a": ["x"]})
