"""pandas' Series and DataFrames as R's vectors and data frames."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from sos_k8strain.language.r import vectors_to_r, zones
from sos_k8strain.language.r.rds import NA_INTEGER, Type, Vector, integers, strings
from sos_k8strain.runtime.codec import CodecError

# Converts a column of arbitrary objects, in which None is missing.
OfObjects = Callable[[list[Any]], Vector]


def of_series(series: pd.Series, of_objects: OfObjects) -> Vector:
    vector = _column(series, of_objects)
    if isinstance(series.index, pd.MultiIndex):
        raise CodecError("R's names have one level, and its index has more. Convert it with .reset_index()")
    if not _is_default(series.index):
        vector.attributes["names"] = _labels(series.index)
    return vector


def of_frame(frame: pd.DataFrame, of_objects: OfObjects) -> Vector:
    if isinstance(frame.columns, pd.MultiIndex):
        raise CodecError("R's column names have one level, and its columns have more. Give each column one name")
    names = [str(label) for label in frame.columns]
    columns = [column for _, column in frame.items()]
    index = frame.index
    row_names = _row_names(index)
    if row_names is None and not _is_default(index):
        names = _index_column_names(index, names) + names
        columns = [pd.Series(index.get_level_values(level)) for level in range(index.nlevels)] + columns
    attributes = {
        "names": strings(names),
        "class": strings(["data.frame"]),
        "row.names": row_names or integers([NA_INTEGER, -len(frame)] if len(frame) else []),  # R's short form of 1:n
    }
    return Vector(Type.LIST, [_column(column, of_objects) for column in columns], attributes)


def _is_default(index: pd.Index) -> bool:
    if list(index.names) != [None]:
        return False
    return not len(index) or (index.dtype.kind in "iu" and bool(index.equals(pd.RangeIndex(len(index)))))


def _row_names(index: pd.Index) -> Vector | None:
    """R's are unique, never missing, text or integers, and have no title of their own."""
    if _is_default(index) or list(index.names) != [None] or index.nlevels > 1 or not index.is_unique or index.hasnans:
        return None
    if index.inferred_type == "string":
        return _labels(index)
    if index.inferred_type == "integer" and NA_INTEGER < int(index.min()) <= int(index.max()) < -NA_INTEGER:
        return integers(index.tolist())
    return None


def _index_column_names(index: pd.Index, taken: list[str]) -> list[str]:
    """As reset_index() would call them, but never hiding a real column."""
    names: list[str] = []
    for level, title in enumerate(index.names):
        name = str(title) if title is not None else "index" if index.nlevels == 1 else f"level_{level}"
        while name in taken or name in names:
            name += "_"
        names.append(name)
    return names


def _labels(index: pd.Index) -> Vector:
    labels = index.astype(str) if index.dtype.kind == "M" else index  # which leaves out a time of midnight
    return strings(None if absent else str(label) for label, absent in zip(labels.tolist(), index.isna(), strict=True))


def _column(series: pd.Series, of_objects: OfObjects) -> Vector:
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return _factor(series)
    missing = series.isna().to_numpy(bool)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return vectors_to_r.of_array(series.dt.tz_convert(None).to_numpy(), missing, zones.name_of(dtype.tz))
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return vectors_to_r.of_array(series.to_numpy(), missing)
    if dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype"):  # the nullable ones
        return vectors_to_r.of_array(series.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0)), missing)
    objects = series.to_numpy(object, copy=True)
    objects[missing] = None
    if isinstance(dtype, pd.StringDtype) or not len(objects):  # before pandas 3, text is kept as objects
        return strings(objects.tolist())
    return of_objects(objects.tolist())


def _factor(series: pd.Series) -> Vector:
    levels = _labels(series.cat.categories)
    if len(set(levels.items)) < len(levels.items):
        raise CodecError("two of its categories are the same as text, which R's levels are. Rename one")
    codes = series.cat.codes.to_numpy(np.int32)
    classes = strings(["ordered", "factor"] if series.cat.ordered else ["factor"])
    return Vector(Type.INTEGER, np.where(codes < 0, NA_INTEGER, codes + 1), {"levels": levels, "class": classes})
