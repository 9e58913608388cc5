"""A `Table`: written without NumPy or pandas, and read as a DataFrame."""

from __future__ import annotations

import array
import math
from collections.abc import Sequence
from typing import Any

from .errors import CodecError, require
from .format import Builders, NoneType, Table, expect
from .reader import Reader
from .writer import Writer

builds = Builders()
_CELLS = {int, float, bool, str, NoneType}


def write(writer: Writer, table: Table) -> Any:
    if len(set(map(len, table.columns.values()))) > 1:
        raise CodecError("its columns differ in length. Fill the gaps with None")
    columns = [_write_column(writer, cells) for cells in table.columns.values()]
    return writer.node("table.frame", writer.items(table.columns.keys()), columns)


def _write_column(writer: Writer, cells: Sequence[Any]) -> Any:
    writer.check_space(2 * len(cells))
    kinds = set(map(type, cells))
    if not kinds <= _CELLS:
        raise CodecError("a column holds more than numbers, strings and None. Convert its cells to those")
    if not kinds <= {int, float, NoneType}:
        return writer.node("table.cells", writer.items(cells), False)
    writer.check_space(8 * len(cells))
    filled = [math.nan if cell is None else cell for cell in cells] if NoneType in kinds else cells
    try:
        numbers = array.array("q" if kinds == {int} else "d", filled)
    except OverflowError:
        return writer.node("table.cells", writer.items(cells), True)
    return writer.node("table.numbers", numbers.typecode, writer.blob(8 * len(numbers), lambda: numbers))


@builds("numbers", str, memoryview)
def _numbers(reader: Reader, typecode: str, blob: memoryview) -> Any:
    pd, np = require("pandas"), require("numpy")
    return pd.Series(np.frombuffer(blob, {"q": np.int64, "d": np.float64}[typecode]).copy(), copy=False)


@builds("cells", list, bool)
def _cells(reader: Reader, cells: list[Any], as_objects: bool) -> Any:
    expect(set(map(type, cells)) <= _CELLS)
    return require("pandas").Series(cells, dtype=object if as_objects else None)


@builds("frame", list, list)
def _frame(reader: Reader, names: list[Any], columns: list[Any]) -> Any:
    pd = require("pandas")
    expect(len(names) == len(columns) and all(type(name) is str for name in names))
    expect(all(type(column) is pd.Series and len(column) == len(columns[0]) for column in columns))
    return pd.DataFrame(dict(zip(names, columns)), index=pd.RangeIndex(len(columns[0]) if columns else 0))
