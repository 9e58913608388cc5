"""Notes what is done to the user's own modules after they are imported, by comparing them with a shallow copy."""

from __future__ import annotations

import collections
import sys
import types
from importlib.machinery import SourceFileLoader
from typing import Any, NamedTuple, Union

from .ownership import is_own

ABSENT: Any = type("Absent", (), {})()
WHOLE = "[:]"  # the key of a change to a list, a set or a deque
Path = tuple[Union[str, int], ...]  # a module's name, and then keys of `contents`

_MOST_OBJECTS = 20_000  # that one import adds
_MOST_ITEMS = 100_000  # a larger container is a dataset
_MOST_BYTES = 1 << 20  # of an array or the like
_COLLECTIONS = (list, set, collections.deque)
_ATOMS = frozenset({str, bytes, int, float, complex, bool, type(None)})
# Their objects hold data and pickle without side effects.
_DATA_PACKAGES = {"array", "configparser", "ml_collections", "numpy", "omegaconf", "pandas", "random", "torch"}


class Change(NamedTuple):
    target: Any
    key: Any
    value: Any
    was_unset: bool  # the key was absent or None, as that of a connection which is opened on first use


class Step(NamedTuple):
    """An import, and what was changed before the next one."""

    modules: list[str]
    changes: dict[tuple[int, Any], Change]


class Watched:
    def __init__(self, target: Any, path: Path, step: int, items: dict[Any, Any]) -> None:
        self.target, self.path, self.step, self.items = target, path, step, items
        self.checksums: dict[Any, int | None] = {}  # of the items that cannot be looked into


class ModuleWatch:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.objects: dict[int, Watched] = {}
        self._importing: list[types.ModuleType] | None = None

    def install(self) -> None:
        execute = SourceFileLoader.exec_module

        def exec_module(loader: Any, module: types.ModuleType) -> None:
            is_watched = is_own(name := getattr(module, "__name__", "")) and sys.modules[name] is module
            if not is_watched or self._importing is not None:
                execute(loader, module)
                if is_watched and self._importing is not None:
                    self._importing.append(module)
                return
            self.note_changes()
            inner: list[types.ModuleType] = []
            self._importing = inner
            try:
                execute(loader, module)
            finally:
                self._importing = None
            self._add_step([*inner, module])

        # Tracebacks and warnings leave out the frames of that file.
        exec_module.__code__ = exec_module.__code__.replace(co_filename="<frozen importlib._bootstrap_external>")
        SourceFileLoader.exec_module = exec_module  # type: ignore[method-assign, assignment]

    def note_changes(self) -> None:
        for change in self._changes():
            place = id(change.target), change.key
            earlier = self.steps[-1].changes.get(place, change)
            self.steps[-1].changes[place] = change._replace(was_unset=earlier.was_unset)

    def _add_step(self, modules: list[types.ModuleType]) -> None:
        self._changes()  # the import makes these in a child too
        self.steps.append(Step([module.__name__ for module in modules[::-1]], {}))
        queue: collections.deque[tuple[Any, Path]] = collections.deque((each, (each.__name__,)) for each in modules)
        anew = set(self.steps[-1].modules)  # what an earlier import of these made, no child can find
        self.objects = {key: each for key, each in self.objects.items() if each.path[0] not in anew}
        for step in self.steps:
            for place in [place for place in step.changes if place[0] not in self.objects]:
                del step.changes[place]
        limit = len(self.objects) + _MOST_OBJECTS
        while queue and len(self.objects) < limit:
            target, path = queue.popleft()
            if id(target) in self.objects or (items := contents(target)) is None:
                continue
            watched = self.objects[id(target)] = Watched(target, path, len(self.steps) - 1, items)
            for key, value in items.items():
                kind = type(value)
                if kind in _ATOMS or issubclass(kind, types.ModuleType):
                    continue
                if _is_opaque_data(kind):
                    watched.checksums[key] = _checksum(value)
                elif type(key) in (str, int) and not issubclass(type(target), set):
                    queue.append((value, (*path, key)))

    def _changes(self) -> list[Change]:
        changes = []
        for watched in list(self.objects.values()):
            target, before = watched.target, watched.items
            if type(target) is tuple or (now := contents(target)) is None:
                continue
            keys = [key for key in {**before, **now} if before.get(key, ABSENT) is not now.get(key, ABSENT)]
            for key, old in list(watched.checksums.items()):
                if key in keys:
                    del watched.checksums[key]
                elif old is not None and (new := _checksum(now[key])) != old:
                    watched.checksums[key] = new
                    keys.append(key)
            watched.items = now
            if keys and issubclass(type(target), _COLLECTIONS):
                changes.append(Change(target, WHOLE, list(now.values()), False))
            else:
                changes += (Change(target, key, now.get(key, ABSENT), before.get(key) is None) for key in keys)
        return changes


def contents(target: Any) -> dict[Any, Any] | None:
    """None for what is not looked into. `isinstance` would wake a proxy."""
    kind = type(target)
    try:
        if issubclass(kind, (dict, tuple, *_COLLECTIONS)):
            if len(target) > _MOST_ITEMS or target is sys.modules or target is sys.path:
                return None
            if issubclass(kind, dict):
                return dict(dict.items(target))
            return dict(enumerate(target)) if kind is tuple or not issubclass(kind, tuple) else None
        if kind is types.CellType:
            return {"cell_contents": target.cell_contents}
        if issubclass(kind, types.ModuleType):
            return {name: value for name, value in vars(target).copy().items() if not _is_pythons(name, value)}
        if kind is types.FunctionType:
            parts = {name: getattr(target, name) for name in ("__defaults__", "__kwdefaults__", "__closure__")}
            return {**vars(target), **parts} if is_own(target.__globals__.get("__name__")) else None
        if issubclass(kind, type):
            return dict(vars(target)) if is_own(target.__module__) else None
        if kind.__name__ in ("Namespace", "SimpleNamespace") or is_own(kind.__module__):
            return dict(object.__getattribute__(target, "__dict__"))
    except Exception:  # an empty cell, or a container that a thread is changing
        return None
    return {} if kind is object else None


def apply(target: Any, key: Any, value: Any) -> None:
    """The reverse of `contents`."""
    if isinstance(target, _COLLECTIONS):
        target.clear()
        (target.update if isinstance(target, set) else target.extend)(value)
    elif isinstance(target, (type, types.FunctionType, types.CellType)):
        if value is not ABSENT:
            setattr(target, key, value)
        elif key in (contents(target) or ()):
            delattr(target, key)
    elif value is ABSENT:
        (target if isinstance(target, dict) else vars(target)).pop(key, None)
    else:
        (target if isinstance(target, dict) else vars(target))[key] = value


def _is_pythons(name: str, value: Any) -> bool:
    """What importing a module, or a warning in it, sets by itself."""
    is_submodule = type(value) is types.ModuleType and value.__name__.endswith(f".{name}")
    return is_submodule or (name[:2] == "__" and name != "__version__")


def _is_opaque_data(kind: type) -> bool:
    if is_own(kind.__module__):
        return hasattr(kind, "__slots__") and not kind.__dictoffset__ and not issubclass(kind, (type, dict, list))
    is_looked_into = issubclass(kind, (type, dict))
    return kind is bytearray or (not is_looked_into and str(kind.__module__).partition(".")[0] in _DATA_PACKAGES)


def _checksum(value: Any) -> int | None:
    from .bounded import BoundedPickler  # most runs never need pickle

    try:
        return hash(BoundedPickler(_MOST_BYTES).dumps(value))
    except Exception:
        return None
