"""The `%setup` cells, which a kernel keeps and every later run begins with."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from sos_k8strain.core import phrases
from sos_k8strain.core.errors import CellError

_LIMIT = 512 << 10  # of them all, as of one cell
_FILE = re.compile(r'^  File "setup-([\w-]+)\.py", line \d+, in <module>', re.MULTILINE)


@dataclass(frozen=True)
class SetupCell:
    name: str
    code: str
    pip_lines: tuple[tuple[str, ...], ...] = ()

    @property
    def file(self) -> str:
        return f"setup-{self.name}.py"


class Setups:
    """In the order in which they were first run. A new version keeps its place, since later ones may need it."""

    def __init__(self) -> None:
        self._cells: dict[str, SetupCell] = {}

    def __iter__(self) -> Iterator[SetupCell]:
        return iter(self._cells.values())

    @property
    def names(self) -> list[str]:
        return list(self._cells)

    def keep(self, cell: SetupCell) -> None:
        cells = self._cells | {cell.name: cell}
        if sum(len(each.code.encode()) for each in cells.values()) > _LIMIT:
            raise CellError(f"The %setup cells may have {phrases.size(_LIMIT)} in all. Move some code into a module.")
        self._cells = cells

    def drop(self, name: str) -> None:
        self._cells.pop(name, None)


def failed_in(traceback: str) -> str | None:
    """The name of the cell that was running, if it was one of those that begin a run."""
    return found[1] if (found := _FILE.search(traceback)) else None
