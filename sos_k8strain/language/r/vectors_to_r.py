"""R's atomic vectors, made of NumPy's arrays or of scalars of one kind."""

from collections.abc import Sequence
from datetime import date, datetime, timedelta, timezone
from functools import cache
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sos_k8strain.language.r import zones
from sos_k8strain.language.r.rds import NA_DOUBLE_BITS, NA_INTEGER, Type, Vector, strings
from sos_k8strain.runtime.codec import CodecError

Mask = NDArray[np.bool_]

_EPOCH_DAY = date(1970, 1, 1).toordinal()
_SECOND = np.timedelta64(1, "s")
_INEXACT = "it holds a whole number that R cannot keep exactly. Convert it with float() or str()"
_MISSING_TYPES = {type(None), type(pd.NA), type(pd.NaT), type(np.ma.masked)}
# The first match counts: a bool is an int, a datetime a date, and a timedelta64 one of NumPy's integers.
_KINDS: list[tuple[str, tuple[type, ...]]] = [
    ("logical", (bool, np.bool_)),
    ("timedelta64", (np.timedelta64,)),
    ("datetime64", (np.datetime64,)),
    ("integer", (int, np.integer)),
    ("double", (float, np.floating)),
    ("complex", (complex, np.complexfloating)),
    ("text", (str, PurePath)),
    ("datetime", (datetime,)),
    ("date", (date,)),
    ("timedelta", (timedelta,)),
]


def is_missing(item: object) -> bool:
    return type(item) in _MISSING_TYPES


def of_scalars(items: Sequence[Any]) -> Vector | None:
    """None unless one vector can hold them all, and at least one is not missing."""
    types = set(map(type, items))
    kinds = set(map(_kind, types - _MISSING_TYPES))
    kind = "double" if kinds == {"integer", "double"} else kinds.pop() if len(kinds) == 1 else None
    if kind is None:
        return None
    if kind == "text":
        return strings(
            item if isinstance(item, str) else str(item) if isinstance(item, PurePath) else None for item in items
        )
    if types.isdisjoint(_MISSING_TYPES):
        return _of_kind(kind, items, np.zeros(len(items), bool))
    filler = next(item for item in items if not is_missing(item))
    missing = np.array([is_missing(item) for item in items])
    return _of_kind(kind, [filler if is_missing(item) else item for item in items], missing)


@cache
def _kind(item_type: type) -> str | None:
    return next((kind for kind, types in _KINDS if issubclass(item_type, types)), None)


def _of_kind(kind: str, items: Sequence[Any], missing: Mask) -> Vector:
    if kind == "integer" and NA_INTEGER < min(items) <= max(items) < -NA_INTEGER:
        return _integers(Type.INTEGER, np.array(items, np.int32), missing)
    if kind in ("integer", "double"):
        return of_array(np.array([_exact(item) for item in items]), missing)
    if kind == "date":
        return _dates([item.toordinal() - _EPOCH_DAY for item in items], missing)
    if kind == "timedelta":
        return _durations([item.total_seconds() for item in items], missing)
    if kind == "datetime":
        names = {zones.name_of(item.tzinfo, item) for item in items}
        aware = (item if item.tzinfo else item.replace(tzinfo=timezone.utc) for item in items)
        return _moments([item.timestamp() for item in aware], missing, names.pop() if len(names) == 1 else "UTC")
    return of_array(np.array(items), missing)


def _exact(number: Any) -> Any:
    if not isinstance(number, int | np.integer):
        return number
    whole = int(number)
    if whole.bit_length() > 1023 or float(whole) != whole:
        raise CodecError(_INEXACT)
    return float(whole)


def of_array(array: NDArray[Any], missing: Mask, zone: str = "UTC") -> Vector:
    """`array` has one dimension, and holds no objects."""
    kind = array.dtype.kind
    if kind == "b":
        return _integers(Type.LOGICAL, array, missing)
    if kind in "iu":
        return _whole_numbers(array, missing)
    if kind in "fc":
        return _floats(array, missing)
    if kind in "UT":
        pairs = zip(array.tolist(), missing.tolist(), strict=True)
        return strings(text if isinstance(text, str) and not absent else None for text, absent in pairs)
    if kind in "Mm":
        return _times(array, missing | np.isnat(array), zone)
    raise CodecError(f"R has nothing like NumPy's {array.dtype.name}. Convert it with .tolist() or .astype()")


def _whole_numbers(array: NDArray[Any], missing: Mask) -> Vector:
    present = array[~missing]
    if not present.size or NA_INTEGER < int(present.min()) <= int(present.max()) < -NA_INTEGER:
        return _integers(Type.INTEGER, array, missing)
    large = present[np.abs(present.astype(np.float64)) >= 2**53]
    if large.tolist() != large.astype(np.float64).tolist():  # Python compares these exactly, and NumPy does not
        raise CodecError("it holds a whole number that R cannot keep exactly. Convert it with .astype(float)")
    return _doubles(array, missing)


def _floats(array: NDArray[Any], missing: Mask) -> Vector:
    widest = np.dtype(np.float64 if array.dtype.kind == "f" else np.complex128)
    if array.dtype.itemsize > widest.itemsize:
        raise CodecError(f"R has nothing as precise as {array.dtype.name}. Convert it with .astype('{widest.name}')")
    if array.dtype.kind == "f":
        return _doubles(array, missing)
    items = array.astype(widest)
    items.view(np.uint64).reshape(-1, 2)[missing] = NA_DOUBLE_BITS
    return Vector(Type.COMPLEX, items)


def _times(array: NDArray[Any], missing: Mask, zone: str) -> Vector:
    unit = np.datetime_data(array.dtype)[0]
    if array.dtype.kind == "m":
        if unit in ("Y", "M"):
            raise CodecError("R has no durations in months or years. Convert it with .astype('timedelta64[D]')")
        return _durations(array / _SECOND, missing)
    if unit in ("Y", "M", "W", "D"):
        return _dates(array.astype("datetime64[D]").astype(np.int64), missing)
    whole = array.astype("datetime64[s]")  # apart from the fraction, as nanoseconds since 1970 do not fit a double
    return _moments(whole.astype(np.int64) + (array - whole) / _SECOND, missing, zone)


def _dates(days: Any, missing: Mask) -> Vector:
    return _doubles(days, missing, {"class": strings(["Date"])})


def _moments(seconds: Any, missing: Mask, zone: str) -> Vector:
    return _doubles(seconds, missing, {"class": strings(["POSIXct", "POSIXt"]), "tzone": strings([zone])})


def _durations(seconds: Any, missing: Mask) -> Vector:
    return _doubles(seconds, missing, {"class": strings(["difftime"]), "units": strings(["secs"])})


def _doubles(numbers: Any, missing: Mask, attributes: dict[str, Vector] | None = None) -> Vector:
    with np.errstate(invalid="ignore"):  # widening a signalling NaN warns
        items = np.array(numbers, np.float64)
    items.view(np.uint64)[missing] = NA_DOUBLE_BITS
    return Vector(Type.DOUBLE, items, attributes or {})


def _integers(r_type: Type, array: NDArray[Any], missing: Mask) -> Vector:
    items = array.astype(np.int32)
    items[missing] = NA_INTEGER
    return Vector(r_type, items)


def all_missing(length: int) -> Vector:
    return Vector(Type.LOGICAL, np.full(length, NA_INTEGER, np.int32))
