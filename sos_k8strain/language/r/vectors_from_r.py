"""R's atomic vectors as Python's scalars, or as pandas' columns."""

from datetime import date, timezone, tzinfo
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sos_k8strain.language.r import zones
from sos_k8strain.language.r.rds import NA_DOUBLE_BITS, NA_INTEGER, Type, Vector
from sos_k8strain.runtime.codec import CodecError

_DAY = 86_400
_FIRST_DAY, _LAST_DAY = ((day - date(1970, 1, 1)).days for day in (date.min, date.max))
_MAX_SECONDS = 9e12  # as microseconds, it fits 64 bits
_DTYPES = {
    Type.LOGICAL: np.bool_,
    Type.INTEGER: np.int64,
    Type.DOUBLE: np.float64,
    Type.COMPLEX: np.complex128,
    Type.RAW: np.uint8,
}


def class_of(vector: Vector) -> str | None:
    """The reader's script leaves at most one."""
    return str(classes[0]) if (classes := vector.attribute("class")) else None


def missing(vector: Vector) -> NDArray[np.bool_]:
    """Where it is NA. A NaN is not."""
    items = vector.items
    if vector.type in (Type.LOGICAL, Type.INTEGER):
        return np.asarray(items == NA_INTEGER)
    if vector.type is Type.DOUBLE:
        return _is_na(items)
    if vector.type is Type.COMPLEX:
        return _is_na(items.real) | _is_na(items.imag)
    return np.array([item is None for item in items], bool)


def _is_na(doubles: NDArray[np.float64]) -> NDArray[np.bool_]:
    # Arithmetic changes the high half of NA's bits, so R looks only at the low half.
    return np.asarray(np.isnan(doubles) & (doubles.view(np.uint64).astype(np.uint32) == NA_DOUBLE_BITS & 0xFFFFFFFF))


def numbers(vector: Vector) -> NDArray[Any]:
    """NA becomes NaN where the type has one. Elsewhere the caller has to mask it."""
    array: NDArray[Any] = vector.items.astype(_DTYPES[vector.type])
    if array.dtype.kind in "fc":
        array[missing(vector)] = np.nan
    return array


def whole_as_integers(vector: Vector) -> NDArray[Any]:
    """As numbers(), but `epochs <- 3` is a double in R, and has to work in range()."""
    array = numbers(vector)
    if vector.type is Type.DOUBLE:
        absent = missing(vector)
        filled = np.where(absent, 0.0, array)
        # Beyond 2^53 every double is whole, so being whole tells nothing.
        if not absent.all() and (np.abs(filled) <= 2**53).all() and (filled == np.floor(filled)).all():
            return filled.astype(np.int64)
    return array


def scalars(vector: Vector, *, whole: bool) -> list[Any]:
    """NA is None. With `whole`, doubles are ints if all of them can be."""
    r_class = class_of(vector)
    if r_class in ("factor", "ordered"):
        levels = vector.attribute("levels") or []
        return [levels[code - 1] if 0 < code <= len(levels) else None for code in vector.items.tolist()]
    if r_class == "Date":
        return list(_dates(vector).tolist())
    if r_class == "difftime":
        return list(_durations(vector).tolist())
    if r_class == "POSIXct":
        zone = _zone(vector)
        return [utc and utc.replace(tzinfo=timezone.utc).astimezone(zone) for utc in _moments(vector).tolist()]
    if vector.type is Type.CHARACTER:
        return list(vector.items)
    items = (whole_as_integers(vector) if whole else numbers(vector)).tolist()
    return [None if absent else item for item, absent in zip(items, missing(vector).tolist(), strict=True)]


def column(vector: Vector, *, whole: bool) -> pd.Series:
    """NA is pandas' missing value, in a dtype that keeps the other values exact."""
    r_class = class_of(vector)
    if r_class in ("factor", "ordered"):
        levels = dict.fromkeys(level for level in vector.attribute("levels") or [] if level is not None)
        return pd.Series(pd.Categorical(scalars(vector, whole=False), list(levels), ordered=r_class == "ordered"))
    if r_class == "Date":  # pandas has no dtype for dates, and as datetime64 they would go back to R as times
        return pd.Series(_dates(vector).astype(object))
    if r_class == "difftime":
        return pd.Series(_durations(vector))
    if r_class == "POSIXct":
        return pd.Series(_moments(vector)).dt.tz_localize(timezone.utc).dt.tz_convert(_zone(vector))
    if vector.type is Type.CHARACTER:
        return pd.Series(vector.items)
    array = whole_as_integers(vector) if whole else numbers(vector)
    if array.dtype.kind in "bi" and (absent := missing(vector)).any():
        nullable = pd.arrays.BooleanArray if array.dtype.kind == "b" else pd.arrays.IntegerArray
        return pd.Series(nullable(array, absent))
    return pd.Series(array)


def _zone(vector: Vector) -> tzinfo:
    return zones.named(vector.attributes["tzone"].items[0])


def _dates(vector: Vector) -> NDArray[Any]:
    days, absent = _counts(vector, _FIRST_DAY, _LAST_DAY)
    return np.where(absent, np.datetime64("NaT", "D"), np.floor(days).astype(np.int64).view("datetime64[D]"))


def _moments(vector: Vector) -> NDArray[Any]:
    """In UTC. A day is kept spare at each end of the calendar, for the zone's offset."""
    return _microseconds(vector, (_FIRST_DAY + 1) * _DAY, _LAST_DAY * _DAY).view("datetime64[us]")


def _durations(vector: Vector) -> NDArray[Any]:
    return _microseconds(vector, -_MAX_SECONDS, _MAX_SECONDS)


def _microseconds(vector: Vector, least: float, most: float) -> NDArray[Any]:
    seconds, absent = _counts(vector, least, most)
    fraction, whole = np.modf(seconds)
    counts = whole.astype(np.int64) * 10**6 + np.rint(fraction * 10**6).astype(np.int64)
    return np.where(absent, np.timedelta64("NaT", "us"), counts.view("timedelta64[us]"))


def _counts(vector: Vector, least: float, most: float) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Of days or seconds, with zero where they are missing. R keeps them as doubles or as integers."""
    if vector.type not in (Type.LOGICAL, Type.INTEGER, Type.DOUBLE):
        raise CodecError(f"it holds a {class_of(vector)} that is not made of numbers. Convert it with as.character()")
    absent = missing(vector) | np.isnan(vector.items)
    counts = np.where(absent, 0.0, vector.items)
    if ((counts < least) | (counts > most)).any():
        raise CodecError("it holds a date or time that is infinite, or out of Python's range. Convert it with format()")
    return counts, absent
