"""The values of one pandas column or index: categorical, nullable, string and interval arrays."""

from __future__ import annotations

import contextlib
from typing import Any

from . import calendar
from .errors import require
from .format import Builders, expect
from .reader import Reader
from .writer import Writer

pd = require("pandas")
np = require("numpy")
builds = Builders()
ExtensionArray = pd.api.extensions.ExtensionArray
COLUMN = (np.ndarray, ExtensionArray)
_NULLABLE_BY_KIND = {
    "b": pd.arrays.BooleanArray,
    "f": pd.arrays.FloatingArray,
    "i": pd.arrays.IntegerArray,
    "u": pd.arrays.IntegerArray,
}


def values_of(holder: Any) -> Any:
    """A Series' or an Index's own array, without a copy."""
    return np.asarray(holder) if isinstance(holder.dtype, np.dtype) else holder.array


def checked_column(values: Any) -> Any:
    expect(isinstance(values, COLUMN) and values.ndim == 1)
    if isinstance(values, np.ndarray):
        expect(type(values) is np.ndarray and values.itemsize)
        if values.dtype.kind in "mM":
            return calendar.in_known_unit(values)
    return values


def write_labels(writer: Writer, index: Any, code_count: int) -> Any:
    """For levels and categories. pandas may spell out a range there, so one that outnumbers its codes goes in full."""
    if isinstance(index, pd.RangeIndex) and len(index) > code_count:
        writer.check_space(8 * len(index))
        index = pd.Index(np.arange(index.start, index.stop, index.step), name=index.name)
    return writer.tree(index)


def labels(reader: Reader, index: Any) -> Any:
    expect(isinstance(index, pd.Index))
    if isinstance(index, pd.RangeIndex):
        reader.reserve(8 * len(index))
    return index


def write(writer: Writer, value: Any) -> Any:
    kind = type(value)
    if value is pd.NA:
        return writer.node("column.NA")
    if kind is pd.Interval:
        return writer.node("column.Interval", writer.tree(value.left), writer.tree(value.right), value.closed)
    if kind is pd.Categorical:
        codes, categories = writer.tree(value.codes), write_labels(writer, value.categories, len(value))
        return writer.node("column.categorical", codes, categories, bool(value.ordered))
    if kind in _NULLABLE_BY_KIND.values():
        # No public method gives both without a copy, or keeps NaN apart from NA.
        return writer.node("column.nullable", writer.tree(value._data), writer.tree(value._mask))
    if kind is pd.arrays.IntervalArray:
        return writer.node("column.intervals", writer.tree(value.left), writer.tree(value.right), value.closed)
    if isinstance(value.dtype, pd.StringDtype):
        in_arrow = value.dtype.storage != "python"
        writer.check_space(2 * len(value))
        if in_arrow:  # making Python's strings copies the text; `nbytes` has eight bytes an item besides
            writer.check_space(value.nbytes - 9 * len(value))
        texts = writer.items(value.to_numpy(dtype=object, na_value=None).tolist())
        return writer.node("column.strings", texts, in_arrow, value.dtype.na_value is pd.NA)
    if kind is pd.arrays.PeriodArray or isinstance(value.dtype, pd.DatetimeTZDtype):
        return calendar.write(writer, value)
    what = f"pandas data of the dtype {type(value.dtype).__name__}"
    return writer.foreign(value, what, "Convert it to a NumPy dtype with .astype()")


@builds("NA")
def _missing(reader: Reader) -> Any:
    return pd.NA


@builds("Interval", object, object, str)
def _interval(reader: Reader, left: Any, right: Any, closed: str) -> Any:
    return pd.Interval(left, right, closed)


@builds("intervals", pd.Index, pd.Index, str)
def _intervals(reader: Reader, left: Any, right: Any, closed: str) -> Any:
    return pd.arrays.IntervalArray.from_arrays(labels(reader, left), labels(reader, right), closed)


@builds("categorical", np.ndarray, pd.Index, bool)
def _categorical(reader: Reader, codes: Any, categories: Any, ordered: bool) -> Any:
    dtype = pd.CategoricalDtype(labels(reader, categories), ordered)
    return pd.Categorical.from_codes(checked_column(codes), dtype=dtype)


@builds("nullable", np.ndarray, np.ndarray)
def _nullable(reader: Reader, data: Any, mask: Any) -> Any:
    return _NULLABLE_BY_KIND[data.dtype.kind](checked_column(data), checked_column(mask))


@builds("strings", list, bool, bool)
def _strings(reader: Reader, texts: list[Any], in_arrow: bool, missing_is_na: bool) -> Any:
    expect(set(map(type, texts)) <= {str, type(None)})
    options = {} if missing_is_na else {"na_value": np.nan}
    for storage in ("pyarrow", "python") if in_arrow else ("python",):
        with contextlib.suppress(ImportError, TypeError):  # no pyarrow, or no `str` dtype before pandas 2.3
            return pd.array(texts, dtype=pd.StringDtype(storage, **options))
    return np.array([np.nan if text is None else text for text in texts], dtype=object)
