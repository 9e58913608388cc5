"""The child's side: makes its `__main__` from a snapshot. A name gets its value when it is first used."""

from __future__ import annotations

import builtins
import contextlib
import functools
import importlib
import os
import pickle
import sys
import types
from typing import Any

from .. import barriers
from ..import_hooks import after_import
from ..pretrained import installing
from ..reporting import seat
from ..sources import find_shipped_folders
from . import libraries, rebuilding
from .cell_text import parse
from .entries import Found, Key, LibraryChange, ModuleChange, Snapshot
from .unpacking import Unpacker, Unreachable, placeholder, refusal
from .watching import ABSENT, apply


class Preparation(dict[str, Any]):
    """What `multiprocessing` sends a child first. Unpickling it prepares the child."""

    def __init__(self, spawn_module: str, data: dict[str, Any], snapshot: bytes) -> None:
        super().__init__(data)
        self._spawn_module, self._snapshot = spawn_module, snapshot

    def __reduce__(self) -> Any:
        return _adopt, (self._spawn_module, dict(self), self._snapshot)


class Hooks:
    """For the child of a launched script, which needs no snapshot. Unpickling it gives the child the rank's hooks."""

    def __reduce__(self) -> Any:
        return _install_hooks, ()


def _install_hooks() -> None:
    if seat().link:
        barriers.install()
    installing.inherit()


def _adopt(spawn_module: str, data: dict[str, Any], pickled: bytes) -> dict[str, Any]:
    spawn: Any = importlib.import_module(spawn_module)
    spawn.prepare(data)
    snapshot: Snapshot = pickle.loads(pickled)
    os.environ.update(snapshot.environ)  # a fork server has those of the time when it started
    find_shipped_folders(seat().workspace)
    _install_hooks()
    _pass_on(spawn, snapshot)
    _make_main(snapshot)
    return {}


def _pass_on(spawn: Any, snapshot: Snapshot) -> None:
    """The child's own children start from the same state, as a script's do."""
    preparation_data = spawn.get_preparation_data

    def with_the_snapshot(name: str) -> Any:
        data = preparation_data(name)
        data.pop("init_main_from_path", None)
        return Preparation(spawn.__name__, data, pickle.dumps(snapshot._replace(environ=dict(os.environ))))

    spawn.get_preparation_data = with_the_snapshot


def _make_main(snapshot: Snapshot) -> None:
    main = sys.modules["__main__"] = sys.modules["__mp_main__"] = types.ModuleType("__mp_main__")
    namespace = vars(main)
    unpacker = Unpacker(snapshot.entries, namespace)
    lazy = _LazyNames(snapshot.names, unpacker)
    namespace.update(__builtins__=lazy, __getattr__=lazy.attribute, __file__=snapshot.main_file)
    rebuilding.submodules[:] = snapshot.submodules
    for package, changes in snapshot.library_changes.items():
        after_import(package, functools.partial(_change_library, changes, unpacker))
    lazy.copy_builtins()
    for name in snapshot.plugins:
        with contextlib.suppress(Exception):
            importlib.import_module(name)
    _repeat_imports(snapshot, unpacker)
    for name in snapshot.eager_names:
        namespace[name] = lazy.attribute(name)
    if cell := snapshot.guarded_cell:
        exec(compile(parse(cell), cell, "exec", dont_inherit=True), namespace)


def _change_library(changes: list[LibraryChange], unpacker: Unpacker, _: types.ModuleType) -> None:
    libraries.apply_changes(changes, unpacker)


def _repeat_imports(snapshot: Snapshot, unpacker: Unpacker) -> None:
    """Of the user's modules, each followed by the changes that followed it in the rank."""
    found = [(entry.step, key) for key, entry in snapshot.entries.items() if isinstance(entry, Found)]
    for number, (modules, changes) in enumerate(snapshot.module_steps):
        with contextlib.suppress(Exception):  # only code that uses it is to fail, as it then will
            importlib.import_module(modules[0])
        for key in (key for step, key in found if step == number):
            with contextlib.suppress(Unreachable):
                unpacker.value(key)  # while it is still in its first place
        for change in changes:
            with contextlib.suppress(Exception):  # an optional value may be missing, and a class may guard itself
                apply(unpacker.value(change.target), unpacker.value(change.key), _new_value(change, unpacker))


def _new_value(change: ModuleChange, unpacker: Unpacker) -> Any:
    if change.value is None:
        return ABSENT
    if isinstance(change.value, list):
        return [unpacker.value_or_placeholder(each, f"An item of {change.label}") for each in change.value]
    if change.is_optional:
        return unpacker.value(change.value)
    return unpacker.value_or_placeholder(change.value, change.label)


class _LazyNames(dict[str, Any]):
    """Python looks here, in the built-ins, for a name that the module lacks."""

    def __init__(self, keys: dict[str, Key], unpacker: Unpacker) -> None:
        self._keys, self._unpacker = keys, unpacker
        self.copy_builtins()

    def copy_builtins(self) -> None:
        self.update({name: value for name, value in vars(builtins).items() if name not in self._keys})

    def __missing__(self, name: str) -> Any:
        if name not in self._keys:
            return vars(builtins)[name]
        try:
            return self._load(name)
        except Unreachable as error:
            raise refusal(name, error) from None

    def attribute(self, name: str) -> Any:
        """This is how pickle finds a task's function. If it raised, a pool would wait for that task for ever."""
        if name not in self._keys:
            raise AttributeError(f"the cells define no {name!r}")
        try:
            return self._load(name)
        except Unreachable as error:
            return placeholder(name, error)

    def _load(self, name: str) -> Any:
        return self._unpacker.namespace.setdefault(name, self._unpacker.value(self._keys[name]))
