"""Python's values into R. sos-r's own writer flattens records, renames keys and turns -Inf into Inf."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence, Set, ValuesView
from functools import partial
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sos_k8strain.language.r import literals, rds, tables_to_r, vectors_to_r
from sos_k8strain.language.r.rds import Type, Vector
from sos_k8strain.runtime.codec import CodecError


def program(name: str, value: object, folder: Path) -> str:
    """R code that binds `name`. It unbinds it first, so that an error leaves no old value behind."""
    if not name:
        raise CodecError("a variable in R cannot have an empty name. Give it one with --as")
    file = folder / "value.rds"
    file.write_bytes(rds.dump(_convert(value, 0)))
    binding = f"base::assign({literals.string(name)}, base::readRDS({literals.path(file)}), envir = base::globalenv())"
    return f"{removal(name)}\nbase::suppressWarnings({binding})"  # the C locale warns of a name that is not ASCII


def removal(name: str) -> str:
    """R code that unbinds `name`, if it is bound."""
    names = literals.string(name) if name else "base::character()"
    return f"base::suppressWarnings(base::rm(list = {names}, envir = base::globalenv()))"


def _convert(value: Any, depth: int) -> Vector | None:
    if depth > rds.DEPTH_LIMIT:
        raise CodecError(f"it holds itself, or is nested more than {rds.DEPTH_LIMIT} deep. Flatten it")
    if value is None:
        return None
    if vectors_to_r.is_missing(value):
        return vectors_to_r.all_missing(1)
    if scalar := vectors_to_r.of_scalars([value]):
        return scalar
    if isinstance(value, bytes | bytearray):
        return Vector(Type.RAW, np.frombuffer(value, np.uint8))
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        value = dict(zip(value._fields, value, strict=True))
    if isinstance(value, Mapping):
        return Vector(Type.LIST, _each(value.values(), depth), {"names": rds.strings(map(str, value))})
    if isinstance(value, list | tuple | Set | ValuesView | deque | range):
        items = list(value)
        return vectors_to_r.of_scalars(items) or Vector(Type.LIST, _each(items, depth))
    if isinstance(value, np.ndarray):
        return _array(value, depth)
    if isinstance(value, pd.DataFrame):
        return tables_to_r.of_frame(value, partial(_cells, depth=depth))
    if isinstance(value, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return tables_to_r.of_series(pd.Series(value), partial(_cells, depth=depth))
    advice = "with float() or str()" if isinstance(value, Number) else "to numbers, strings, lists, arrays or tables"
    raise CodecError(f"R has nothing like Python's {type(value).__name__}. Convert it {advice}")


def _each(items: Iterable[Any], depth: int) -> list[Vector | None]:
    return [_convert(item, depth + 1) for item in items]


def _cells(items: Sequence[Any], depth: int) -> Vector:
    """The objects in an array or a column."""
    if all(map(vectors_to_r.is_missing, items)):
        return vectors_to_r.all_missing(len(items))
    return vectors_to_r.of_scalars(items) or Vector(Type.LIST, _each(items, depth))


def _array(array: NDArray[Any], depth: int) -> Vector:
    if array.dtype.names:
        raise CodecError("R has nothing like a structured array. Convert it with pandas.DataFrame()")
    flat = np.asarray(array).ravel("F")  # in R the first index runs fastest
    missing = np.ma.getmaskarray(array).ravel("F")
    if flat.dtype.kind == "O":
        vector = _cells([None if absent else item for item, absent in zip(flat, missing, strict=True)], depth)
    else:
        vector = vectors_to_r.of_array(flat, missing)
    if array.ndim > 1:
        vector.attributes["dim"] = rds.integers(array.shape)
    return vector
