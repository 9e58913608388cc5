"""A snapshot, as a table of entries that refer to each other by key. So a child loads only what it uses, each once."""

from __future__ import annotations

from typing import Any, NamedTuple, Union

from .cell_text import Chain, Statement
from .watching import Path

Key = int


class Pickled(NamedTuple):
    data: bytes  # the value's pickle, and then that of a dict of the entries `Inside` it
    needs: list[Key]


class Inside(NamedTuple):
    """In the pickle of another value, since each refers to the other."""

    owner: Key


class Refused(NamedTuple):
    reason: str


class Function(NamedTuple):
    code: bytes  # a child is the same Python
    home: Union[str, dict[str, Key]]  # noqa: UP007 (the module whose globals it has, or else those that it uses)
    closure: list[Key]
    defaults: list[Key]
    keyword_defaults: dict[str, Key]
    attributes: dict[str, Key]


class Cell(NamedTuple):
    content: Key | None


class Class(NamedTuple):
    name: str
    qualified_name: str
    metaclass: Key | None  # None if it is that of a base
    bases: list[Key]
    slots: Any
    attributes: dict[str, Key]
    member_sources: dict[str, Statement]  # for the attributes that could not be copied
    virtual_subclasses: list[Key]


class Found(NamedTuple):
    """In one of the user's modules, right after the import that is that step."""

    path: Path
    step: int


class Imported(NamedTuple):
    """From a library, as it is before any cell has replaced it."""

    chain: Chain


class Named(NamedTuple):
    """Made by the cell that the child runs again."""

    name: str


class Defined(NamedTuple):
    """Made again from its source."""

    name: str
    statement: Statement


Entry = Union[Pickled, Inside, Refused, Function, Cell, Class, Found, Imported, Named, Defined]


class ModuleChange(NamedTuple):
    label: str
    target: Key
    key: Key
    value: Union[Key, list[Key], None]  # noqa: UP007 (None for a deletion)
    is_optional: bool  # a module has set it for itself, as it may again in the child


class Patch(NamedTuple):
    """To a library's attribute, or to some of the items there."""

    chain: Chain
    value: Key | None  # None for a deletion
    items: list[tuple[Key, Key]] | None = None


class Setting(NamedTuple):
    function: Chain
    value: Key


LibraryChange = Union[Patch, Setting, Statement]


class Snapshot(NamedTuple):
    entries: dict[Key, Entry]
    names: dict[str, Key]
    eager_names: list[str]
    submodules: list[str]  # that the cells import by their dotted names
    plugins: list[str]  # libraries that are imported only for what that does
    library_changes: dict[str, list[LibraryChange]]  # by top-level package
    module_steps: list[tuple[list[str], list[ModuleChange]]]
    environ: dict[str, str]
    main_file: str
    guarded_cell: str | None
