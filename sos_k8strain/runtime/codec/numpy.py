"""NumPy's arrays, scalars and dtypes, in a form that NumPy 1 and 2 both read."""

from __future__ import annotations

import math
import re
from typing import Any

from .errors import CodecError, require
from .format import Builders, NoneType, checked_shape, expect
from .reader import Reader
from .writer import Writer

np = require("numpy")
builds = Builders()
_SIMPLE_DTYPE = re.compile(r"[<>|]([biufcSUV]\d+|O|[mM]8(\[([1-9]\d*)?[A-Za-z]+\])?)", re.ASCII)


def write(writer: Writer, value: Any) -> Any:
    kind = type(value)
    if kind is np.ndarray:
        return _write_array(writer, value)
    if kind in (np.str_, np.bytes_):  # an array would drop trailing NULs
        return writer.node("numpy.text", writer.tree(str.__str__(value) if kind is np.str_ else bytes(value)))
    if isinstance(value, np.generic) and kind is not np.record and has_form(value.dtype):
        if value.dtype.kind in "biufc" and value.dtype.char not in "gG":
            return writer.node("py.number", value.dtype.str[1:], writer.tree(value.item()))
        return writer.node("numpy.scalar", _write_array(writer, np.asarray(value)))
    if isinstance(value, np.dtype) and has_form(value):
        return _write_dtype(writer, value)
    if value is np.ma.masked:
        return writer.node("numpy.masked_constant")
    if kind is np.ma.MaskedArray:
        mask = None if value.mask is np.ma.nomask else value.mask
        # The public `fill_value` would store a default in the array.
        parts = (value.data, mask, value._fill_value, bool(value.hardmask))
        return writer.node("numpy.masked", *map(writer.tree, parts))
    return writer.foreign(value)


def has_form(dtype: Any) -> bool:
    if dtype.metadata or dtype.isbuiltin == 2:  # another package's, such as ml_dtypes' bfloat16
        return False
    if dtype.names is not None:
        return all(has_form(dtype[name]) for name in dtype.names)
    if dtype.subdtype:
        return has_form(dtype.base)
    return bool(_SIMPLE_DTYPE.fullmatch(dtype.str))


def _write_dtype(writer: Writer, dtype: Any) -> Any:
    if dtype.names is not None:
        fields = [(name, *dtype.fields[name]) for name in dtype.names]
        return writer.node("numpy.struct", writer.items(fields), dtype.itemsize, dtype.isalignedstruct)
    if dtype.subdtype:
        return writer.node("numpy.subarray", _write_dtype(writer, dtype.base), dtype.shape)
    return writer.node("numpy.dtype", dtype.str, _long_double_bits(dtype))


def _long_double_bits(dtype: Any) -> int | None:
    """Long doubles of one size have different layouts on x86 and ARM."""
    return int(np.finfo(np.longdouble).nmant) if dtype.char in "gG" else None


def _write_array(writer: Writer, array: Any) -> Any:
    dtype, shape = array.dtype, array.shape
    if dtype.kind == "T":
        writer.check_space(2 * array.size)
        options = {"coerce": dtype.coerce, **({"na_object": dtype.na_object} if hasattr(dtype, "na_object") else {})}
        items = list(map(writer.tree, array.flat))  # one by one, as `nbytes` does not count the text
        return writer.node("numpy.strings", shape, items, writer.tree(options))
    if not has_form(dtype):
        return writer.foreign(array, f"an array of the unusual dtype {dtype.name}", "Convert it with .astype()")
    if dtype.kind == "O":
        writer.check_space(2 * array.size)
        return writer.node("numpy.objects", shape, writer.items(array.ravel().tolist()))
    if dtype.hasobject:
        fields = writer.items([array[name] for name in dtype.names])
        return writer.node("numpy.records", _write_dtype(writer, dtype), shape, fields)
    order = "F" if array.flags.fnc else "C"
    blob = writer.blob(array.nbytes, lambda: array.ravel(order).view(np.uint8) if array.nbytes else b"")
    return writer.node("numpy.array", _write_dtype(writer, dtype), shape, order, blob)


@builds("dtype", str, (int, NoneType))
def _dtype(reader: Reader, text: str, long_double_bits: int | None) -> Any:
    expect(_SIMPLE_DTYPE.fullmatch(text))
    if long_double_bits not in (None, np.finfo(np.longdouble).nmant):
        raise CodecError("it holds long doubles, which that processor stores differently. Convert them to float64")
    return np.dtype(text)


@builds("subarray", np.dtype, list)
def _subarray(reader: Reader, base: Any, shape: list[Any]) -> Any:
    return np.dtype((base, checked_shape(shape)))


@builds("struct", list, int, bool)
def _struct(reader: Reader, fields: list[Any], itemsize: int, aligned: bool) -> Any:
    expect(all(type(field) is tuple and isinstance(field[1], np.dtype) and type(field[2]) is int for field in fields))
    layout = {
        "names": [field[0] for field in fields],
        "formats": [field[1] for field in fields],
        "offsets": [field[2] for field in fields],
        "titles": [field[3] if len(field) > 3 else None for field in fields],
        "itemsize": itemsize,
    }
    return np.dtype(layout, align=aligned)


@builds("array", np.dtype, list, str, memoryview)
def _array(reader: Reader, dtype: Any, shape: list[Any], order: str, blob: memoryview) -> Any:
    # Raw bytes must never be taken for pointers to objects.
    expect(not dtype.hasobject and not dtype.subdtype)
    expect(math.prod(checked_shape(shape)) * dtype.itemsize == len(blob))
    array = np.ndarray(shape, dtype, order=order)  # unlike `empty`, it leaves a string of no width as it is
    if blob:
        array.ravel(order).view(np.uint8)[:] = np.frombuffer(blob, np.uint8)
    return array


@builds("objects", list, list)
def _objects(reader: Reader, shape: list[Any], items: list[Any]) -> Any:
    array = np.empty(len(items), object)
    for position, item in enumerate(items):  # assigning all at once would unpack the items that are sequences
        array[position] = item
    return array.reshape(checked_shape(shape))


@builds("records", np.dtype, list, list)
def _records(reader: Reader, dtype: Any, shape: list[Any], fields: list[Any]) -> Any:
    reader.reserve(math.prod(checked_shape(shape)) * dtype.itemsize)
    expect(dtype.hasobject and len(fields) == len(dtype.names))
    array = np.zeros(shape, dtype)
    for name, field in zip(dtype.names, fields):
        expect(type(field) is np.ndarray and (field.dtype, field.shape) == (array[name].dtype, array[name].shape))
        array[name] = field
    return array


@builds("strings", list, list, dict)
def _strings(reader: Reader, shape: list[Any], items: list[Any], options: dict[str, Any]) -> Any:
    array = _objects(reader, shape, items)
    string_dtype = getattr(getattr(np, "dtypes", None), "StringDType", None)
    return array.astype(string_dtype(**options)) if string_dtype else array


@builds("text", (str, bytes))
def _text(reader: Reader, text: str | bytes) -> Any:
    return np.str_(text) if isinstance(text, str) else np.bytes_(text)


@builds("scalar", np.ndarray)
def _scalar(reader: Reader, array: Any) -> Any:
    return array[()]


@builds("masked_constant")
def _masked_constant(reader: Reader) -> Any:
    return np.ma.masked


@builds("masked", np.ndarray, (np.ndarray, np.generic, NoneType), (np.ndarray, np.generic, NoneType), bool)
def _masked(reader: Reader, data: Any, mask: Any, fill_value: Any, is_hard: bool) -> Any:
    reader.reserve(data.itemsize + data.size)
    expect(mask is None or (mask.shape, mask.dtype) == (data.shape, np.ma.make_mask_descr(data.dtype)))
    array = np.ma.MaskedArray(data, np.ma.nomask if mask is None else mask, hard_mask=is_hard)
    if fill_value is not None:
        expect(fill_value.shape == ())
        # Not through the setter: NumPy's own default, 999999, does not fit a small integer dtype.
        array._fill_value = np.asarray(fill_value)
    return array
