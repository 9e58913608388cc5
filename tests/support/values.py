"""Generators and samples of values, and a strict way to compare them.

The samples are source text, so that another Python with other libraries can build the same values.
"""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

# The same examples on every run, and no judgement of speed.
repeatable = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))

_hashable = st.none() | st.booleans() | st.integers() | st.text() | st.binary() | st.floats(allow_nan=False)
plain_values = st.recursive(
    _hashable | st.floats() | st.complex_numbers(),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(_hashable, inner),
    max_leaves=15,
)

SAMPLE_IMPORTS = """
from argparse import Namespace
from collections import Counter, OrderedDict, defaultdict, deque
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from types import SimpleNamespace
from zoneinfo import ZoneInfo
import numpy as np, pandas as pd
"""

STANDARD_SAMPLES = r"""
[{1, 2}, frozenset({(1,)}), {"py.dict": [1]}, {(1, 2): {}}, "\udc80", -(2**64), 2**63, -0.0]
[bytearray(b"a"), range(1, 10**30, 7), Decimal("1.50"), Decimal("-Infinity"), Fraction(-1, 3)]
[[0.5, float("nan")] * 10, list(range(20)), [2**70] * 20, ["a", None] * 10, [True, 1] * 10, "é\udc80" * 2500]
[date(2024, 2, 29), time(1, 2, 3, 4, timezone.utc, fold=1), timedelta(-1, 2, 3), datetime.min]
[datetime(2024, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Paris"), fold=fold) for fold in (0, 1)]
[datetime(2024, 3, 31, 2, 30, tzinfo=ZoneInfo("Europe/Paris")), ZoneInfo("UTC"), ZoneInfo("Etc/GMT+3")]
[datetime(2024, 1, 1, tzinfo=timezone(timedelta(hours=-3), *name)) for name in ([], ["BRT"])]
[OrderedDict(b=1, a=2), Counter("abb"), deque([1], 3), deque(), defaultdict(list, a=[1]), defaultdict()]
[SimpleNamespace(lr=0.1), Namespace(layers=[1, 2])]
""".strip().splitlines()

NUMPY_SAMPLES = r"""
[np.arange(6).astype(dtype) for dtype in ("?", "i1", ">u4", "f2", ">f8", "c8", "g", "S3", ">U3", "m8[5s]", "M8[D]")]
[np.array(1.5), np.zeros((0, 3)), np.zeros(2, "V3"), np.zeros(2, []), np.array(["NaT"], "M8[s]")]
[np.arange(24).reshape(2, 3, 4).T, np.arange(24).reshape(4, 6)[::-1, ::2], np.broadcast_to(1.0, (2, 3))]
[np.arange(6)[::2], np.arange(6)[::-1], np.arange(6).reshape(3, 2)[:, :1], np.arange(6)[::7]]
np.array([(1, [2, 3], ("x",))], [(("title", "a"), ">i2"), ("b", "f4", 2), ("c", [("d", "U2")])])
np.array([(1, 2.5)], np.dtype([("a", "i1"), ("b", "f8")], align=True))
np.array([(1, {"k": 2}), (3, None)], [("a", "i4"), ("b", "O")])
[np.array([[1, "a"], [None, (2,)]], object), np.array([[1], [1, 2], np.ones(2)], object), np.array(None)]
[np.ma.array([1, 2], "i1", mask=[0, 1]), np.ma.array([1.0], fill_value=7, hard_mask=True), np.ma.masked]
[np.ma.array([(1, 2.0)], "i4,f8", mask=[(0, 1)]), np.ma.array(1, mask=True)]
[np.float32(0.1), np.float64(1), np.uint64(2**64 - 1), np.bool_(True), np.complex64(1j), np.longdouble(1) / 3]
[np.str_("a\0"), np.bytes_(b"a\0"), np.str_(""), np.datetime64("2024-01"), np.timedelta64(3, "h"), np.dtype("f4")]
np.array([(1, 2.0)], "i4,f8")[0]
""".strip().splitlines()

PANDAS_SAMPLES = r"""
[pd.DataFrame(), pd.DataFrame(index=[1, 2]), pd.DataFrame(columns=["a"]), pd.Series([], dtype="f4")]
pd.DataFrame([[1, 2.5, "a", True]], columns=["x", "x", 3, (1, 2)], index=pd.Index(["row"], name="key"))
pd.DataFrame(np.arange(6.0).reshape(3, 2), index=pd.RangeIndex(9, 0, -3, name=("a", 1)))
pd.DataFrame({"text": ["a", np.nan], "mixed": [1, "b"], "lists": [[1], []], "small": np.array([1, 2], "i1")})
pd.DataFrame({"a": [1, 2]}, index=pd.MultiIndex.from_tuples([("x", 1), (None, 2)], names=["k", None])).T
pd.Series([1, 2], pd.MultiIndex.from_product([range(2), pd.to_datetime(["2024-01-01"])]), name=3)
[pd.Series(["a", None, "b"], dtype=pd.CategoricalDtype(["b", "a", "c"], True)), pd.Categorical([1, 2])]
[pd.Series([1, None], dtype=dtype) for dtype in ("Int8", "UInt64", "Float32", "boolean")]
[pd.Series(["a", None], dtype="string"), pd.Index([1, None], dtype="Int64"), pd.Index([1, 2], dtype="i4")]
[pd.Series(pd.to_datetime(["2024-01-01", None])), pd.Series(pd.to_timedelta([1, None], unit="s"))]
pd.DataFrame({"at": pd.date_range("2024-10-27", periods=5, freq="60min", tz="Europe/Paris"), "n": 1})
[pd.date_range("2024-03-30", periods=3, freq=freq, tz="Europe/Paris", name="t") for freq in ("D", "W-TUE", "2MS")]
[pd.date_range("2024", periods=3, freq=freq) for freq in (pd.offsets.MonthEnd(), pd.DateOffset(months=2), "B")]
[pd.bdate_range("2024", periods=3, freq="C", holidays=["2024-01-02"]), pd.timedelta_range(0, periods=2, freq="5min")]
[pd.date_range("2024", periods=2, freq=pd.offsets.BusinessHour(start="08:00"), tz="UTC")]
[pd.period_range("2024", periods=2, freq=freq) for freq in ("M", "Q-NOV", "D", "Y", "2min")]
[pd.CategoricalIndex(["a", "b"], name="c"), pd.interval_range(0, 2, closed="left"), pd.Series(pd.cut([1, 5], 2))]
[pd.Index([(1, 2), (3,)], tupleize_cols=False), pd.Index([True, False]), pd.Index([0.5, None], dtype=float)]
[pd.Timestamp("2024-01-01 00:00:00.000000001"), pd.Timestamp("2024-10-27 01:30Z").tz_convert("Europe/Paris")]
[pd.Timestamp(0, tz=timezone(timedelta(hours=5.5))), pd.Timedelta(1), pd.Timedelta(days=1), pd.NaT, pd.NA]
[pd.Period("2024-03", "M"), pd.Interval(0, 1.5, "both"), pd.Series(pd.period_range("2024", periods=2, freq="D"))]
""".strip().splitlines()

SAMPLES = STANDARD_SAMPLES + NUMPY_SAMPLES + PANDAS_SAMPLES


def build(source):
    namespace = {}
    exec(SAMPLE_IMPORTS, namespace)
    return eval(source, namespace)


def assert_same(found, expected, same_versions=True):
    """Value and type. Between versions, pandas' default dtypes and index classes may differ."""
    import numpy as np
    import pandas as pd

    assert type(found) is type(expected) or (isinstance(expected, pd.Index) and not same_versions), (found, expected)
    if isinstance(expected, list):
        assert len(found) == len(expected)
        for pair in zip(found, expected):  # noqa: B905 (this also runs on Python 3.9)
            assert_same(*pair, same_versions)
    elif isinstance(expected, (pd.DataFrame, pd.Series, pd.Index)) and not same_versions:
        if isinstance(expected, pd.Index):
            assert_same(found.tolist(), expected.tolist(), False)
            assert (found.names, getattr(found, "freq", None)) == (expected.names, getattr(expected, "freq", None))
        else:
            parts = [[*side.axes, side.astype(object).to_numpy().tolist()] for side in (found, expected)]
            assert_same(*parts, False)
    elif isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(found, expected, check_index_type=True, check_column_type=True, check_exact=True)
    elif isinstance(expected, pd.Series):
        pd.testing.assert_series_equal(found, expected, check_index_type=True, check_exact=True)
    elif isinstance(expected, pd.Index):
        pd.testing.assert_index_equal(found, expected, exact=True)
        assert getattr(found, "freq", None) == getattr(expected, "freq", None)
    elif isinstance(expected, pd.Categorical):
        assert_same([list(found), found.categories], [list(expected), expected.categories], same_versions)
    elif isinstance(expected, pd.Timestamp):
        assert (found.isoformat(), str(found.tz)) == (expected.isoformat(), str(expected.tz))
    elif isinstance(expected, np.ndarray):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        assert (repr(found), repr(found.tolist())) == (repr(expected), repr(expected.tolist()))
    else:
        assert repr(found) == repr(expected), (found, expected)
