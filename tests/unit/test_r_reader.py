"""Values that R makes, and values that go to R and back."""

import math
import struct
from datetime import date, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from unit.test_r_programs import R, examples
from unit.test_r_writer import integers, spelled, texts

from sos_k8strain.runtime.codec import CodecError

OSLO = ZoneInfo("Europe/Oslo")


def assert_same(got, expected):
    assert type(got) is type(expected), got
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(got, expected, check_exact=True)
    elif isinstance(expected, pd.Series):
        pd.testing.assert_series_equal(got, expected, check_exact=True)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(got, expected, strict=True)
    else:
        assert repr(got) == repr(expected)  # which tells 1 from 1.0 and True, and one zone from another


def assert_read(r, cases):
    for got, expected in zip(r.fetch(list(cases)), cases.values(), strict=True):
        assert_same(got, expected)


def assert_round_trips(r_kernel, values):
    [returned] = R(r_kernel).round_trip([{str(index): value for index, value in enumerate(values)}])
    for got, value in zip(returned.values(), values, strict=True):
        assert_same(got, value)


def test_doubles_leave_bit_for_bit(r_kernel):
    numbers = [*examples(st.floats(allow_nan=False)), 5e-324, 0.1 + 0.2, -0.0, -math.inf]
    [got] = R(r_kernel).fetch(["x"], f"x <- {spelled(numbers)}")
    assert [struct.pack("d", number) for number in got] == [struct.pack("d", number) for number in numbers]


@pytest.mark.parametrize("locale", ["C.UTF-8", "C"])
def test_strings_leave_whatever_their_encoding(r_kernel, locale):
    items = [*examples(texts), 'a"', "a\\", "NA", None]
    cases = {
        spelled(items): items,
        "`Encoding<-`('\\xe9\\x80', 'latin1')": "é€",
        "rawToChar(as.raw(c(195, 169)))": "é",
        "list(k = 'é')": {"k": "é"},
    }
    assert_read(R(r_kernel, locale), cases)


def test_vectors_and_lists(r_kernel):
    cases = {
        "list(NULL, 3, 2.5, TRUE, 1i, NaN, -Inf, 1e300)": [None, 3, 2.5, True, 1j, math.nan, -math.inf, 1e300],
        "list(NA, NA_integer_, NA_real_, NA_real_ + 1, NA_character_, NA_complex_)": [None] * 6,
        "list(c(1, NA, 3), c(1, 2.5), c(1, NaN), 1:2)": [[1, None, 3], [1.0, 2.5], [1.0, math.nan], [1, 2]],
        "list(c(TRUE, NA, FALSE), character(), list(), list(1))": [[True, None, False], [], [], [1]],
        "list(`a.b` = NULL, `if` = setNames(list(), character()))": {"a.b": None, "if": {}},
        "pairlist(a = I(1))": {"a": 1},
        "as.raw(c(0, 255))": b"\0\xff",
        "list(factor('b', c('a', 'b')), addNA(factor(c('a', NA))))": ["b", ["a", None]],
        "as.Date(c('2026-12-25', NA))": [date(2026, 12, 25), None],
        "as.POSIXct('2026-07-01 12:00:00.25', 'Europe/Oslo')": datetime(2026, 7, 1, 12, 0, 0, 250000, OSLO),
        "as.POSIXlt(c('2026-07-01', NA), 'UTC')": [datetime(2026, 7, 1, tzinfo=timezone.utc), None],
        "as.POSIXct('2026-07-01')": datetime(2026, 7, 1, tzinfo=ZoneInfo("Asia/Tokyo")),
        "as.difftime(c(1.5, NA), units = 'hours')": [timedelta(minutes=90), None],
        "c(a = 1, b = 2)": pd.Series({"a": 1, "b": 2}),
        "c(a = 0.5, a = NA)": pd.Series([0.5, np.nan], ["a", "a"]),
        "table(c('p', 'q', 'p'))": pd.Series({"p": 2, "q": 1}),
    }
    assert_read(R(r_kernel, TZ="Asia/Tokyo"), cases)


def test_arrays_keep_their_indices(r_kernel):
    cases = {
        "outer(outer(0:1 * 12, 0:2 * 4, '+'), 0:3, '+')": np.arange(24.0).reshape(2, 3, 4),
        "rbind(a = c(1, NA), b = c(3, 4))": np.array([[1, np.nan], [3, 4]]),
        "rbind(c(1L, NA))": np.array([[1, None]]),
        "rbind(c(TRUE, FALSE))": np.array([[True, False]]),
        "rbind(c('a', 'b'), c('c', 'd'))": np.array([["a", "b"], ["c", "d"]]),
        "matrix(list(1L, 'a'), 1)": np.array([[1, "a"]], object),
        "table(c(1, 1, 2), c(1, 2, 2))": np.array([[1, 1], [0, 1]]),
        "matrix(0, 0, 2)": np.zeros((0, 2)),
    }
    assert_read(R(r_kernel), cases)


def test_frames(r_kernel):
    cases = {
        "data.frame(d = c(1, NA), i = c(1L, NA), l = c(TRUE, NA), s = c('NA', NA))": pd.DataFrame(
            {"d": [1, np.nan], "i": pd.array([1, None]), "l": pd.array([True, None]), "s": ["NA", None]}
        ),
        "mtcars[1:2, 'cyl', drop = FALSE]": pd.DataFrame({"cyl": [6.0, 6.0]}, ["Mazda RX4", "Mazda RX4 Wag"]),
        "iris[c(51, 1), 5, drop = FALSE]": pd.DataFrame(
            {"Species": pd.Categorical(["versicolor", "setosa"], ["setosa", "versicolor", "virginica"])}, [51, 1]
        ),
        "`class<-`(head(data.frame(a = 1:3), 2), c('tbl_df', 'tbl', 'data.frame'))": pd.DataFrame({"a": [1, 2]}),
        "data.frame(a = 1L, a = 2L, check.names = FALSE)": pd.DataFrame([[1, 2]], columns=["a", "a"]),
        "list2DF(list(a = list(1:2, 'b')))": pd.DataFrame({"a": [[1, 2], "b"]}),
        "within(data.frame(a = 1:3), a <- scale(a))": pd.DataFrame({"a": [-1.0, 0.0, 1.0]}),
        "data.frame(a = double())": pd.DataFrame({"a": np.zeros(0)}),
        "data.frame()": pd.DataFrame(),
    }
    assert_read(R(r_kernel), cases)


def test_what_would_arrive_changed_is_refused(r_kernel):
    cases = {
        "df": "not set",
        " `data` ": "not set",
        "_x": "not set",
        "": "not set",
        "1; 2": "not one R expression",
        "nowhere$x": "'nowhere' not found",
        "mean": "not set",
        "base::mean": "it is a function",
        "list(a = list(sum))": "it holds a function",
        "globalenv()": "environment",
        "y ~ x": "formula",
        "quote(x)": "R code",
        "methods::getClass('numeric')": "S4",
        "structure(1, class = 'integer64')": "integer64",
        "list2DF(list(a = structure(1, class = 'integer64')))": "integer64",
        "lm(dist ~ speed, cars)": "class lm",
        "Nile": "class ts",
        "list(a = 1, 2)": "no name",
        "list(a = 1, a = 2)": "repeated",
        "data.frame(a = I(diag(2)))": "Flatten",
        "rawToChar(as.raw(233))": "iconv",
        ".Date(Inf)": "infinite",
        ".POSIXct(1e15)": "range",
        "Reduce(function(inner, i) list(inner), 1:101, 1)": "nested",
    }
    for got, (expression, reason) in zip(R(r_kernel).fetch(list(cases)), cases.items(), strict=True):
        assert isinstance(got, CodecError), expression
        assert reason in str(got)
        assert not str(got).endswith(".")


def test_plain_values_come_back(r_kernel):
    zones = st.sampled_from([timezone.utc, timezone(-timedelta(hours=3, minutes=30)), ZoneInfo("Asia/Tokyo")])
    moments = st.datetimes(datetime(1960, 1, 1), datetime(2200, 1, 1), timezones=zones).map(
        lambda at: at.replace(fold=0)
    )
    spans = st.timedeltas(timedelta(days=-40_000), timedelta(days=40_000))
    fractions = st.floats().filter(lambda number: not number.is_integer())
    kinds = [st.booleans(), st.integers(-(2**53), 2**53), fractions, texts, st.dates(), spans]
    vectors = st.one_of(st.lists(st.none() | kind, min_size=2) for kind in kinds)
    leaves = st.one_of(st.none(), st.binary(), st.complex_numbers(), moments, vectors, *kinds)
    records = st.recursive(leaves, lambda inner: st.lists(st.dictionaries(texts.filter(bool), inner)), max_leaves=10)
    assert_round_trips(r_kernel, examples(records) + examples(moments))


def test_arrays_come_back(r_kernel):
    shapes = arrays.array_shapes(min_dims=2, min_side=0)
    others = arrays.arrays(st.sampled_from(["?", "f8", "c16"]), shapes)
    assert_round_trips(r_kernel, examples(others | arrays.arrays("i8", shapes, elements=integers)))


def test_frames_come_back(r_kernel):
    def frame(rows):
        numbers, counts, words, days, seconds = ([*cells, None] for cells in zip(*rows, strict=True))
        spans = pd.Series(np.array([*seconds[:-1], "NaT"], "m8[us]"))
        columns = {
            "number": pd.Series(numbers, dtype=float),
            "count": pd.array(counts, "Int64"),
            "word": words,
            "level": pd.Categorical(words, ordered=True),
            "day": days,
            "span": spans,
            "moment": pd.Series(spans.to_numpy().view("M8[us]")).dt.tz_localize("UTC").dt.tz_convert(OSLO),
        }
        return pd.DataFrame(columns).rename(index="row {}".format)

    rows = st.tuples(st.floats(), integers, texts, st.dates(), st.integers(0, 2 * 10**15))
    assert_round_trips(r_kernel, [frame(found) for found in examples(st.lists(rows, min_size=1, max_size=4))])
