"""R itself judges what we write, with no help from our reader."""

import math
import struct
from collections import OrderedDict, deque, namedtuple
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from unit.test_r_programs import R, examples, new_folder

from sos_k8strain.language.r import writer
from sos_k8strain.runtime.codec import CodecError

texts = st.text(st.characters(codec="utf-8", min_codepoint=1))
integers = st.integers(-(2**31) + 1, 2**31 - 1)
scalars = st.none() | st.booleans() | integers | st.floats(allow_nan=False) | texts


def spelled(value):
    """As R source, made by R's own constructors."""
    if value is None or isinstance(value, bool):
        return {None: "NULL", True: "TRUE", False: "FALSE"}[value]
    if isinstance(value, int):
        return f"{value}L"
    if isinstance(value, float):
        return f"readBin(as.raw(c({','.join(map(str, struct.pack('>d', value)))})), 'double', endian = 'big')"
    if isinstance(value, str):
        return f"intToUtf8(c({','.join(str(ord(letter)) for letter in value)}))"
    if isinstance(value, dict):
        keys, items = (", ".join(map(spelled, part)) for part in (value, value.values()))
        return f"setNames(list({items}), as.character(c({keys})))"
    kinds = {type(item) for item in value} - {type(None)}
    if kinds in ({bool}, {int}, {float}, {int, float}, {str}):
        return f"c({', '.join('NA' if item is None else spelled(item) for item in value)})"
    return f"list({', '.join(map(spelled, value))})"


def assert_identical(r_kernel, cases):
    """Each case is a value and R source, in which x is what arrived."""
    values = {f"_{index}": value for index, (value, _) in enumerate(cases)}
    checks = (f"x <- `_{index}`; cat(identical(x, {source}), '')" for index, (_, source) in enumerate(cases))
    verdicts = R(r_kernel).given(values, *checks).split()
    assert [source for (_, source), verdict in zip(cases, verdicts, strict=True) if verdict != "TRUE"] == []


def test_doubles_arrive_bit_for_bit(r_kernel):
    numbers = [*examples(st.floats()), 5e-324, 2.2250738585072014e-308, 0.1, -0.0, -math.inf]
    printed = R(r_kernel).given({"x": numbers}, 'cat(writeBin(x, raw(), endian = "big"), sep = "")')
    assert printed == struct.pack(f">{len(numbers)}d", *numbers).hex()


@pytest.mark.parametrize("locale", ["C.UTF-8", "C"])
def test_strings_arrive_byte_for_byte(r_kernel, locale):
    items = [*examples(texts), '"); stop("\\', "NA", "é" * 20_000]
    printed = R(r_kernel, locale).given({"x": items}, 'for (s in x) cat(nchar(s), ":", charToRaw(s), "\\n", sep = "")')
    assert printed.splitlines() == [f"{len(text)}:{text.encode().hex()}" for text in items]


def test_nested_values_keep_their_shape(r_kernel):
    nested = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=12)
    assert_identical(r_kernel, [(value, spelled(value)) for value in examples(nested)])


def test_arrays_keep_their_indices(r_kernel):
    dtypes = st.sampled_from(["?", "i1", ">u2", "f2", "f4", ">f8"])
    cases = []
    for array in examples(arrays.arrays(dtypes, arrays.array_shapes(min_dims=2), elements={"allow_nan": False})):
        cells = (
            f"x[{', '.join(str(i + 1) for i in at)}] <- {spelled(array[at].item())}" for at in np.ndindex(array.shape)
        )
        cases.append((array, f"local({{x <- array(NA, {spelled(array.shape)}); {'; '.join(cells)}; x}})"))
    assert_identical(r_kernel, cases)


def test_frames_keep_their_names_and_cells(r_kernel):
    kinds = {"Int64": integers, "boolean": st.booleans(), "float64": st.floats(allow_nan=False), "string": texts}
    makers = {"Int64": "integer", "boolean": "logical", "float64": "double", "string": "character"}
    rows = st.lists(st.tuples(*(st.none() | kind for kind in kinds.values())), max_size=4)
    cases = []
    for names, records in examples(st.tuples(st.lists(texts, min_size=4, max_size=4), rows)):
        columns = {dtype: [record[index] for record in records] for index, dtype in enumerate(kinds)}
        frame = pd.DataFrame({dtype: pd.Series(cells, dtype=dtype) for dtype, cells in columns.items()})
        sources = (
            f"as.{makers[dtype]}(c({', '.join('NA' if cell is None else spelled(cell) for cell in cells)}))"
            for dtype, cells in columns.items()
        )
        cases.append((frame.set_axis(names, axis=1), f"setNames(data.frame({', '.join(sources)}), {spelled(names)})"))
    assert_identical(r_kernel, cases)


def test_other_values(r_kernel):
    india = timezone(timedelta(hours=5, minutes=30))
    cases = [
        ([{"val/acc": 0.5, "if": None}, {1: "x"}], 'list(list(`val/acc` = 0.5, `if` = NULL), list(`1` = "x"))'),
        ([b"\0\xff", 2**40, -(2**31), math.nan, 1 + 2j], "list(as.raw(c(0, 255)), 2^40, -2^31, NaN, 1+2i)"),
        (OrderedDict(a=deque([1, 2.5]), b=range(1, 4), c={"s"}), 'list(a = c(1, 2.5), b = 1:3, c = "s")'),
        (namedtuple("Point", "x y")(1, 2), "list(x = 1L, y = 2L)"),
        ({"a": 1, "b": 2}.values(), "1:2"),
        ([Path("/a"), "b", pd.NA], 'c("/a", "b", NA)'),
        ([date(2026, 12, 25), None], 'as.Date(c("2026-12-25", NA))'),
        (datetime(2026, 1, 2, 3, 4, 5, 500000), 'as.POSIXct("2026-01-02 03:04:05.5", "UTC")'),
        (datetime(2026, 7, 1, tzinfo=ZoneInfo("Europe/Oslo")), 'as.POSIXct("2026-07-01", "Europe/Oslo")'),
        (datetime(2026, 7, 1, tzinfo=india), 'as.POSIXct("2026-07-01", attr(x, "tzone"))'),
        (timedelta(minutes=-1.5), 'as.difftime(-90, units = "secs")'),
        ([np.float32(0.5), np.int64(2), None], "c(0.5, 2, NA)"),
        ([np.True_, np.uint8(3), np.str_("s"), np.array(1.5)], 'list(TRUE, 3L, "s", 1.5)'),
        (np.array([1, -(2**31)], np.int32), "c(1, -2^31)"),
        (np.array([2**63], np.uint64), "2^63"),
        (np.array([np.nan, 1j], np.complex64), "complex(real = c(NaN, 0), imaginary = 0:1)"),
        (np.ma.array([[1, 2**62 + 1]], mask=[[False, True]]), "matrix(c(1L, NA), 1)"),
        (np.ma.array([np.nan, 1.0], mask=[False, True]), "c(NaN, NA)"),
        (np.array([["a", "b"], ["c", "d"]]), 'rbind(c("a", "b"), c("c", "d"))'),
        (np.array([[1, "a"]], object), 'matrix(list(1L, "a"), 1)'),
        (np.zeros((0, 2)), "matrix(0, 0, 2)"),
        (np.array(["2026-12-25", "NaT"], "M8[D]"), 'as.Date(c("2026-12-25", NA))'),
        (np.array(["1969-12-31T23:59:59.25", "NaT"], "M8[ns]"), '.POSIXct(c(-0.75, NA), "UTC")'),
        (np.timedelta64(1500, "ms"), 'as.difftime(1.5, units = "secs")'),
    ]
    assert_identical(r_kernel, cases)


def test_series_indexes_and_columns(r_kernel):
    two = pd.DataFrame({"a": [1, 2]})
    days = pd.to_datetime(["2026-01-01", "2026-01-02"])
    grades = pd.Categorical(["b", None], ["b", "a"], ordered=True)
    cases = [
        (pd.Series([0.5, np.nan]), "c(0.5, NA)"),
        (pd.Series([1, 2], days), "c(`2026-01-01` = 1L, `2026-01-02` = 2L)"),
        (pd.Series(["a", np.nan, None], dtype=object), 'c("a", NA, NA)'),
        (pd.Series([None, None]), "c(NA, NA)"),
        (pd.Series([2**40, None], dtype="Int64"), "c(2^40, NA)"),
        (pd.Series(days.tz_localize("Asia/Tokyo")), 'as.POSIXct(c("2026-01-01", "2026-01-02"), "Asia/Tokyo")'),
        (pd.Series(pd.to_timedelta(["1s", None])), 'as.difftime(c(1, NA), units = "secs")'),
        (grades, 'ordered(c("b", NA), c("b", "a"))'),
        (pd.Series([3, 1], dtype="category"), "factor(c(3, 1))"),
        (two.set_axis(["p", "q"]), 'data.frame(a = 1:2, row.names = c("p", "q"))'),
        (two.set_axis([7, 0]), "data.frame(a = 1:2, row.names = c(7L, 0L))"),
        (two.set_axis(["p", "p"]), 'data.frame(index = "p", a = 1:2)'),
        (two.set_index("a", drop=False), "data.frame(a_ = 1:2, a = 1:2)"),
        (
            two.set_axis(pd.MultiIndex.from_arrays([["p", "q"], [0.5, 1]], names=["k", None])),
            'data.frame(k = c("p", "q"), level_1 = c(0.5, 1), a = 1:2)',
        ),
        (pd.DataFrame({0: [[1, 2], None]}), "setNames(list2DF(list(list(1:2, NULL))), 0)"),
        (pd.DataFrame(), "data.frame()"),
    ]
    assert_identical(r_kernel, cases)


def test_the_deepest_value_that_we_allow_goes_both_ways(r_kernel):
    value = "é"
    for _ in range(100):
        value = {"k": value}
    assert R(r_kernel).round_trip([value]) == [value]
    with pytest.raises(CodecError, match="nested"):
        writer.program("x", [value], new_folder())


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (2**53 + 1, "exactly"),
        pytest.param(10**400, "exactly", id="long"),
        ([0.5, 2**53 + 1], "exactly"),
        (np.array([2**63 - 1]), "exactly"),
        (pd.Series([2**53 + 1, None], dtype="Int64"), "exactly"),
        ("a\0b", "NUL"),
        ({"\udc80": 1}, "Unicode"),
        (Decimal("0.1"), r"Decimal.*float\(\)"),
        ([Fraction(1, 3)], r"Fraction.*float\(\)"),
        ({"f": len}, "builtin_function_or_method"),
        (np.array([b"a"]), "bytes"),
        (np.zeros(1, "i4,f4"), "structured"),
        (np.timedelta64(1, "M"), "months"),
        (pd.Series(pd.period_range("2026", periods=1, freq="D")), "Period"),
        (pd.Series([1, "1"], dtype="category"), "categories"),
        (pd.Series({("a", "b"): 1}), "reset_index"),
        (pd.DataFrame({("a", "b"): [1]}), "one name"),
    ],
)
def test_what_r_would_change_is_refused(value, reason):
    with pytest.raises(CodecError, match=reason):
        writer.program("x", value, new_folder())
