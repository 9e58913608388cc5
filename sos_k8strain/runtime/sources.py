"""Lets `inspect` find a class from an earlier cell. It looks in the module's file, which is the current cell."""

from __future__ import annotations

import functools
import linecache
import re
from typing import Any


def adjust(inspect: Any, cells: list[str]) -> None:
    getfile = inspect.getfile

    @functools.wraps(getfile)
    def getfile_among_cells(object: Any) -> Any:
        if isinstance(object, type) and object.__module__ == "__main__":
            methods = {each.__code__.co_filename for each in vars(object).values() if inspect.isfunction(each)}
            statement = re.compile(rf"^\s*class\s+{re.escape(object.__name__)}\b", re.MULTILINE)
            defining = [cell for cell in cells if statement.search("".join(linecache.getlines(cell)))]
            if defining:
                return ([cell for cell in defining if cell in methods] or defining)[-1]
        return getfile(object)

    inspect.getfile = getfile_among_cells
