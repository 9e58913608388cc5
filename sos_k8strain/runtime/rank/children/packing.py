"""Turns a rank's values into entries. What a child could not import, such as a cell's class, goes as it is now."""

from __future__ import annotations

import abc
import collections
import contextlib
import dis
import enum
import functools
import marshal
import sys
import types
import typing
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from ...codec import VALUE_LIMIT
from . import rebuilding
from .bounded import BoundedPickler
from .cell_text import CellText
from .entries import Cell, Class, Defined, Entry, Found, Function, Inside, Key, Named, Pickled, Refused
from .ownership import is_installed, is_own
from .watching import ModuleWatch

PLAIN = frozenset({str, bytes, int, float, complex, bool, type(None)})
_FUNCTION_ATTRIBUTES = ("__name__", "__qualname__", "__module__", "__doc__", "__annotations__")
_CACHED = type(functools.cache(len))


class _Cycle(Exception):
    """A value refers to one whose pickle is under way, so it must go into that pickle."""


class Packer:
    def __init__(self, namespace: dict[str, Any], text: CellText, watch: ModuleWatch) -> None:
        self.entries: dict[Key, Entry] = {}
        self.names: dict[str, Key] = {}
        self.namespace, self.text = namespace, text
        self._watch = watch
        self._kept: dict[Key, Any] = {}  # a key is its value's id, which must not be used again
        self._shared: set[Key] = set()  # values with an entry of their own, to which other pickles refer
        self._pickling: list[dict[Key, Any]] = []  # for each pickle under way, its value and those inside it
        self._unfinished: collections.deque[Callable[[], None]] = collections.deque()
        self._constants: dict[str, dict[Key, str]] = {}
        self.share(namespace)

    def share(self, values: dict[str, Any]) -> None:
        for value in list(values.values()):
            if type(value) not in PLAIN and type(value) is not tuple:
                self._shared.add(id(value))

    def assume(self, value: Any, entry: Entry) -> None:
        if type(value) not in PLAIN and id(value) not in self.entries:
            self._kept[id(value)], self.entries[id(value)] = value, entry
            self._shared.add(id(value))

    def add_name(self, name: str) -> None:
        if name in self.namespace and name not in self.names and not (name[:2] == name[-2:] == "__"):
            self.names[name] = self.key_of(self.namespace[name])

    def key_of(self, value: Any) -> Key:
        if (key := id(value)) not in self._kept:
            self._kept[key] = value
            self.share({"": value})
            try:
                self.entries[key] = self._entry_for(value)
            except _Cycle:
                del self._kept[key]
                raise
            except Exception as error:
                self.entries[key] = Refused(str(error) or type(error).__name__)
        return key

    def finish(self) -> None:
        """Definitions are filled in one after another, since they may refer to each other without end."""
        while self._unfinished:
            self._unfinished.popleft()()
        for name, key in self.names.items():
            is_due = name in self.text.defined and (self._is_incomplete(key) or self._is_made_by_a_library(key))
            if is_due and (statement := self.text.source_of(name, self.namespace)):
                self.entries[key] = Defined(name, statement)
        for entry in self.entries.values():
            for name, key in entry.attributes.items() if isinstance(entry, Class) else ():
                if self._is_incomplete(key) and not isinstance(self._kept[key], (dict, list, set)):
                    assert isinstance(entry, Class)
                    if statement := self.text.source_of_member(entry.name, name, self.namespace):
                        entry.member_sources[name] = statement

    def reference_to(self, value: Any) -> Key | None:
        """None for what is to be pickled in place."""
        if type(value) in PLAIN or (key := id(value)) in self._pickling[-1]:
            return None
        if outer := next((each for each in self._pickling if key in each), None):
            raise _Cycle(outer)
        is_apart = key in self._shared or (key in self._watch.objects and type(value) is not tuple)
        try:
            return self.key_of(value) if is_apart or _is_copied(value) or _is_copied_member(value) else None
        except _Cycle as cycle:
            if cycle.args[0] is not self._pickling[-1]:
                raise
            self._pickling[-1][key] = value
            return None

    def constant_name(self, value: Any) -> tuple[str, ...] | None:
        """Of a library's one object of its kind, such as `dataclasses.MISSING` or `sys.stdout`."""
        home = str(type(value).__module__)
        home = "sys" if home == "_io" else home
        if home not in self._constants:
            is_library = home not in ("__main__", "builtins") and not is_own(home)
            members = getattr(sys.modules.get(home), "__dict__", {}) if is_library else {}
            self._constants[home] = {id(each): name for name, each in reversed(list(members.items()))}
        name = self._constants[home].get(id(value))
        return (*home.split("."), name) if name else None

    def _entry_for(self, value: Any) -> Entry:
        is_importable = isinstance(value, types.ModuleType) or (_is_definition(value) and not _is_copied(value))
        if (watched := self._watch.objects.get(id(value))) and type(value) is not tuple:
            return Found(watched.path, watched.step)
        if type(value) is types.CellType:
            return self._cell(value)
        if not is_importable and _is_definition(value):
            return self._class(value) if isinstance(value, type) else self._function(value)
        return self._pickled(value)

    def _pickled(self, value: Any) -> Pickled:
        self._pickling.append(together := {id(value): value})
        try:
            (pickler := _Pickler(self)).dump(value)
            inside = {key: each for key, each in together.items() if each is not value}
            data = pickler.dumps(inside)
        finally:
            self._pickling.pop()
        for each in inside.values():
            self.assume(each, Inside(id(value)))
        return Pickled(data, list(pickler.needs))

    def _cell(self, cell: types.CellType) -> Cell:
        def fill() -> None:
            with contextlib.suppress(ValueError):  # it is empty
                self.entries[id(cell)] = Cell(self.key_of(cell.cell_contents))

        self._unfinished.append(fill)
        return Cell(None)

    def _function(self, function: types.FunctionType) -> Function:
        scope = function.__globals__
        home = "__main__" if scope is self.namespace else str(scope.get("__name__"))
        has_module = scope is self.namespace or getattr(sys.modules.get(home), "__dict__", None) is scope
        closure = [self.key_of(cell) for cell in function.__closure__ or ()]
        entry = Function(marshal.dumps(function.__code__), home if has_module else {}, closure, [], {}, {})

        def fill() -> None:
            for name in globals_of(function.__code__) if scope is self.namespace or not has_module else ():
                if isinstance(entry.home, str):
                    self.add_name(name)
                elif name in scope:
                    entry.home[name] = self.key_of(scope[name])
            entry.defaults.extend(map(self.key_of, function.__defaults__ or ()))
            entry.keyword_defaults.update(self._keys_of(function.__kwdefaults__ or {}))
            for name in _FUNCTION_ATTRIBUTES:
                with contextlib.suppress(Exception):  # from Python 3.14, annotations are evaluated only now
                    entry.attributes[name] = self.key_of(getattr(function, name))
            entry.attributes.update(self._keys_of(vars(function)))

        self._unfinished.append(fill)
        return entry

    def _class(self, cls: type) -> Class:
        bases = [self.key_of(base) for base in cls.__bases__]
        slots = vars(cls).get("__slots__")
        metaclass = None if type(cls) in map(type, cls.__bases__) else self.key_of(type(cls))
        entry = Class(cls.__name__, cls.__qualname__, metaclass, bases, slots, {}, {}, [])

        def fill() -> None:
            own = {name: each for name, each in vars(cls).items() if not _comes_with_the_class(name, each, cls)}
            entry.attributes.update(self._keys_of(own))
            if isinstance(cls, abc.ABCMeta):
                registered = abc._get_dump(cls)[0]  # type: ignore[attr-defined]
                entry.virtual_subclasses.extend(self.key_of(each()) for each in registered if each())

        self._unfinished.append(fill)
        return entry

    def _keys_of(self, values: dict[str, Any]) -> dict[str, Key]:
        self.share(values)
        return {name: self.key_of(value) for name, value in list(values.items())}

    def _is_incomplete(self, start: Key) -> bool:
        """A class mends its own attributes, so none is looked into."""
        seen, queue = {start}, [start]
        while queue:
            entry = self.entries[queue.pop()]
            if isinstance(entry, Refused):
                return True
            parts = set(_parts_of(entry)) - seen
            seen |= parts
            queue += parts
        return False

    def _is_made_by_a_library(self, key: Key) -> bool:
        """Such as by `torch.compile`, whose result means nothing without what it has told the library."""
        value = self._kept[key]
        maker = value.__globals__.get("__name__") if type(value) is types.FunctionType else type(value).__module__
        is_copied = isinstance(self.entries[key], (Function, Pickled))
        return is_copied and is_installed(str(maker)) and hasattr(value, "__wrapped__")

    def leave_to_the_cell(self, names: set[str]) -> None:
        for name in names & self.namespace.keys():
            self.assume(self.namespace[name], Named(name))


class _Pickler(BoundedPickler):
    def __init__(self, packer: Packer) -> None:
        super().__init__(VALUE_LIMIT)
        self.needs: dict[Key, None] = {}
        self._packer = packer

    def persistent_id(self, value: Any) -> Key | None:
        if (key := self._packer.reference_to(value)) is not None:
            self.needs[key] = None
        return key

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if _is_definition(value):
            name = _BUILT_IN_TYPES.get(id(value))
            return (getattr, (types, name)) if name else NotImplemented
        if isinstance(value, types.ModuleType):
            return rebuilding.module, (value.__name__,)
        if chain := self._packer.constant_name(value):
            return rebuilding.imported, (chain,)
        if kind in _REDUCERS and not (kind in (_CACHED, typing.TypeVar) and _is_importable(value)):
            return _REDUCERS[kind](value)
        if _is_copied_member(value):
            built_in: Any = next(each for each in kind.__mro__ if not each.__flags__ & rebuilding.HEAP_TYPE)
            arguments = () if built_in is object else built_in.__getnewargs__(value)
            return rebuilding.member, (kind, built_in, arguments), vars(value).copy()
        if kind.__name__ == "NewType" and kind.__module__ == "typing" and not _is_importable(value):
            return object.__new__, (kind,), vars(value)
        return super().reducer_override(value)


def _type_variable(value: Any) -> Any:
    variance = {"covariant": value.__covariant__, "contravariant": value.__contravariant__}
    return functools.partial(typing.TypeVar, bound=value.__bound__, **variance), (
        value.__name__,
        *value.__constraints__,
    )


_BUILT_IN_TYPES = {id(value): name for name, value in vars(types).items() if isinstance(value, type)}
_REDUCERS: dict[Any, Callable[[Any], Any]] = {
    classmethod: lambda value: (classmethod, (value.__func__,)),
    staticmethod: lambda value: (staticmethod, (value.__func__,)),
    property: lambda value: (property, (value.fget, value.fset, value.fdel, value.__doc__)),
    functools.cached_property: lambda value: (functools.cached_property, (value.func,), {"attrname": value.attrname}),
    _CACHED: lambda value: (rebuilding.cached, (value.__wrapped__, value.cache_parameters())),
    types.MethodType: lambda value: (types.MethodType, (value.__func__, value.__self__)),
    types.MappingProxyType: lambda value: (types.MappingProxyType, (dict(value),)),
    types.CodeType: lambda value: (marshal.loads, (marshal.dumps(value),)),
    weakref.ref: lambda value: (weakref.ref, (value(),)),
    weakref.WeakSet: lambda value: (weakref.WeakSet, (list(value),)),
    weakref.WeakKeyDictionary: lambda value: (weakref.WeakKeyDictionary, (dict(value),)),
    weakref.WeakValueDictionary: lambda value: (weakref.WeakValueDictionary, (dict(value),)),
    typing.TypeVar: _type_variable,
}


def globals_of(code: types.CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from globals_of(constant)


def _is_definition(value: Any) -> bool:
    return type(value) is types.FunctionType or issubclass(type(value), type)


def _is_copied(value: Any) -> bool:
    if not _is_definition(value) or _is_importable(value):
        return False
    return type(value) is types.FunctionType or bool(value.__flags__ & rebuilding.HEAP_TYPE)


def _is_copied_member(value: Any) -> bool:
    return issubclass(type(value), enum.Enum) and _is_copied(type(value))


def _is_importable(value: Any) -> bool:
    home = getattr(value, "__module__", None)
    found: Any = sys.modules.get(home) if isinstance(home, str) and home != "__main__" else None
    for name in getattr(value, "__qualname__", getattr(value, "__name__", "")).split(".") if found else ():
        found = getattr(found, name, None)
    return found is value


def _comes_with_the_class(name: str, value: Any, cls: type) -> bool:
    is_slot = type(value) in (types.MemberDescriptorType, types.GetSetDescriptorType) and value.__objclass__ is cls
    return is_slot or name in ("_abc_impl", "__slots__")


def _parts_of(entry: Entry) -> list[Key]:
    if isinstance(entry, Function):
        return [*entry.closure, *entry.defaults, *entry.keyword_defaults.values(), *entry.attributes.values()]
    if isinstance(entry, Cell):
        return [] if entry.content is None else [entry.content]
    return entry.needs if isinstance(entry, Pickled) else []
