"""pandas' frames, series and indexes, in a form that pandas 1.5, 2 and 3 all read."""

from __future__ import annotations

import contextlib
from typing import Any

from . import calendar, column
from .column import COLUMN, ExtensionArray, checked_column, labels, np, pd, values_of, write_labels
from .format import Builders, NoneType, expect
from .reader import Reader
from .writer import Writer

builds = Builders()
_FRAGMENTED = 100  # pandas warns about a frame with more blocks than this


def write(writer: Writer, value: Any) -> Any:
    kind = type(value)
    if kind is pd.DataFrame:
        return _write_frame(writer, value)
    if kind is pd.Series:
        writer.check_space(len(value))
        parts = (values_of(value), value.index, value.name, value.attrs, value.flags.allows_duplicate_labels)
        return writer.node("pandas.Series", *map(writer.tree, parts))
    if kind is pd.RangeIndex:
        return writer.node("pandas.RangeIndex", *map(writer.tree, (range(*_bounds(value)), value.name)))
    if kind is pd.MultiIndex:
        codes = writer.items(value.codes)
        levels = [write_labels(writer, level, len(value)) for level in value.levels]
        return writer.node("pandas.MultiIndex", levels, codes, writer.items(value.names))
    if isinstance(value, pd.Index):
        freq = value.freq if kind in (pd.DatetimeIndex, pd.TimedeltaIndex) else None
        return writer.node("pandas.Index", *map(writer.tree, (values_of(value), value.name, freq)))
    if isinstance(value, ExtensionArray) or value is pd.NA or kind is pd.Interval:
        return column.write(writer, value)
    return calendar.write(writer, value)


def _bounds(index: Any) -> tuple[int, int, int]:
    return index.start, index.stop, index.step


def _write_frame(writer: Writer, frame: Any) -> Any:
    rows, width = frame.shape
    writer.check_space(rows * width)
    dtypes = frame.dtypes.tolist()
    if len(set(dtypes)) == 1 and isinstance(dtype := dtypes[0], np.dtype) and dtype.kind in "biufc":
        # As one matrix, since taking thousands of columns one by one is slow.
        writer.check_space(rows * width * dtype.itemsize)
        body = writer.tree(frame.to_numpy())
    else:
        writer.check_space(sum(_least_size(dtype, rows) for dtype in dtypes))
        body = [writer.tree(values_of(frame.iloc[:, position])) for position in range(width)]
    parts = (frame.index, frame.columns, frame.attrs, frame.flags.allows_duplicate_labels)
    return writer.node("pandas.DataFrame", body, *map(writer.tree, parts))


def _least_size(dtype: Any, rows: int) -> int:
    """Of a column with its node, so that a frame is refused before any column is taken."""
    is_raw = isinstance(dtype, np.dtype) and not dtype.hasobject
    return int(50 + rows * dtype.itemsize) if is_raw else 25 + rows


def _unlabelled(values: Any, length: int) -> Any:
    values = checked_column(values)
    expect(len(values) == length)
    # Naming the dtype stops pandas from guessing a better one for objects.
    return pd.Series(values, dtype=values.dtype, copy=False)


def _with_extras(built: Any, attrs: dict[Any, Any], allows_duplicates: bool) -> Any:
    built.attrs = attrs
    built.flags.allows_duplicate_labels = allows_duplicates
    return built


@builds("DataFrame", (list, np.ndarray), pd.Index, pd.Index, dict, bool)
def _frame(reader: Reader, body: Any, index: Any, columns: Any, attrs: dict[Any, Any], allows_duplicates: bool) -> Any:
    if isinstance(body, list):
        expect(len(body) == len(columns))
        by_position = {position: _unlabelled(values, len(index)) for position, values in enumerate(body)}
        frame = pd.DataFrame(by_position, index=pd.RangeIndex(len(index)), copy=len(body) >= _FRAGMENTED)
    else:
        expect(body.dtype.kind in "biufc" and body.shape == (len(index), len(columns)))
        reader.reserve(len(columns))  # pandas keeps a table of them, even when there are no rows
        frame = pd.DataFrame(body, copy=False)
    frame.index, frame.columns = index, columns
    return _with_extras(frame, attrs, allows_duplicates)


@builds("Series", COLUMN, pd.Index, object, dict, bool)
def _series(reader: Reader, values: Any, index: Any, name: Any, attrs: dict[Any, Any], allows_duplicates: bool) -> Any:
    series = _unlabelled(values, len(index))
    series.index, series.name = index, name
    return _with_extras(series, attrs, allows_duplicates)


@builds("RangeIndex", range, object)
def _range_index(reader: Reader, span: range, name: Any) -> Any:
    return pd.RangeIndex(*_bounds(span), name=name)


@builds("MultiIndex", list, list, list)
def _multi_index(reader: Reader, levels: list[Any], codes: list[Any], names: list[Any]) -> Any:
    expect(all(type(level) is np.ndarray and level.ndim == 1 and level.dtype.kind == "i" for level in codes))
    levels = [labels(reader, level) for level in levels]
    return pd.MultiIndex(levels=levels, codes=codes, names=names, verify_integrity=True)


@builds("Index", COLUMN, object, (pd.offsets.BaseOffset, NoneType))
def _index(reader: Reader, values: Any, name: Any, freq: Any) -> Any:
    values = checked_column(values)
    dtype = values.dtype
    if not calendar.HAS_UNITS and isinstance(dtype, np.dtype) and dtype.kind in "iuf":
        dtype = None  # before pandas 2, an index of numbers is always 64 bits wide
    index = pd.Index(values, dtype=dtype, name=name, tupleize_cols=False, copy=False)
    if freq is not None:
        expect(type(index) in (pd.DatetimeIndex, pd.TimedeltaIndex))
        with contextlib.suppress(ValueError):  # versions disagree on which times fit a frequency; the times stay
            index = type(index)(index, freq=freq, name=name)
    return index
