"""Which of Python's shapes an R value takes. These are the conventions that SoS's users know from sos-r."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sos_k8strain.language.r import vectors_from_r
from sos_k8strain.language.r.rds import NA_INTEGER, Type, Vector
from sos_k8strain.runtime.codec import CodecError


def convert(vector: Vector | None, *, whole: bool = True) -> object:
    """With `whole`, whole doubles become ints. In frames and arrays they never do."""
    if vector is None:
        return None
    if vectors_from_r.class_of(vector) == "data.frame":
        return _frame(vector)
    if shape := vector.attribute("dim"):
        return _flat_array(vector).reshape(shape, order="F").copy("C")  # in R the first index runs fastest
    names = vector.attribute("names")
    if vector.type is Type.LIST:
        items = [convert(item, whole=whole) for item in vector.items]
        return items if names is None else _dict(names, items)
    if names is not None:
        return vectors_from_r.column(vector, whole=whole).set_axis(pd.Index(names))
    if vector.type is Type.RAW:
        return vector.items.tobytes()
    items = vectors_from_r.scalars(vector, whole=whole)
    return items[0] if len(items) == 1 else items


def _dict(names: list[str | None], items: list[object]) -> dict[str | None, object]:
    if not all(names):
        raise CodecError("it holds a list in which some items have no name. Name them all, or use unname()")
    if len(set(names)) < len(names):
        raise CodecError("it holds a list in which a name is repeated. Rename with make.unique(), or use unname()")
    return dict(zip(names, items, strict=True))


def _flat_array(vector: Vector) -> NDArray[Any]:
    if vector.type is Type.LIST:
        return _objects([convert(item, whole=False) for item in vector.items])
    has_nan = vector.type in (Type.DOUBLE, Type.COMPLEX)
    if vectors_from_r.class_of(vector) or (not has_nan and vectors_from_r.missing(vector).any()):
        return _objects(vectors_from_r.scalars(vector, whole=False))
    return np.array(vector.items, str) if vector.type is Type.CHARACTER else vectors_from_r.numbers(vector)


def _objects(items: list[Any]) -> NDArray[Any]:
    """np.array() would make more dimensions of items that are lists."""
    return np.fromiter(items, object, len(items))


def _frame(vector: Vector) -> pd.DataFrame:
    index = _index(vector.attributes.get("row.names"))
    columns = {position: _column(item, len(index)) for position, item in enumerate(vector.items)}
    frame = pd.DataFrame(columns, index=pd.RangeIndex(len(index)))
    frame.index = index
    if names := vector.attribute("names"):  # only now, as they may repeat
        frame.columns = pd.Index(names)
    return frame


def _index(row_names: Vector | None) -> pd.Index:
    if row_names is None or not len(row_names.items):
        return pd.RangeIndex(0)
    if row_names.type is Type.CHARACTER:
        return pd.Index(row_names.items)
    if row_names.items[0] == NA_INTEGER:  # R's short form of 1:n
        return pd.RangeIndex(abs(int(row_names.items[-1])))
    numbers = vectors_from_r.numbers(row_names)
    is_default = np.array_equal(numbers, np.arange(1, len(numbers) + 1))  # R does not always shorten it
    return pd.RangeIndex(len(numbers)) if is_default else pd.Index(numbers)


def _column(vector: Vector | None, rows: int) -> pd.Series:
    """A matrix of one column, as scale() gives, will do."""
    if vector is None or len(vector.items) != rows or vectors_from_r.class_of(vector) == "data.frame":
        raise CodecError(
            "it holds a data frame with a matrix or a table as one column. Flatten it with do.call(data.frame, x)"
        )
    if vector.type is Type.LIST:
        return pd.Series(_flat_array(vector), dtype=object)
    return vectors_from_r.column(vector, whole=False)
