"""Makes a snapshot's entries into values again, in a child."""

from __future__ import annotations

import builtins
import contextlib
import importlib
import io
import marshal
import pickle
import types
from collections.abc import Callable
from typing import Any, NoReturn

from . import rebuilding
from .entries import Cell, Class, Defined, Entry, Found, Function, Imported, Inside, Key, Named, Pickled, Refused
from .watching import contents

_USES = "get getattr setattr call bool len iter contains getitem setitem enter eq lt gt le ge str format int float"
_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or"


class Unreachable(Exception):
    """Why an entry has no value here."""


def refusal(label: str, reason: object) -> NameError:
    return NameError(f"{label} cannot reach a spawned process ({reason}). Make it there, or pass it as an argument")


def placeholder(label: str, reason: object) -> Any:
    """Stands for a value that could not be copied, so that only code which uses it fails."""

    def fail(*_: Any, **__: Any) -> NoReturn:
        raise refusal(label, reason)

    names = [*_USES.split(), "reduce_ex", "index", "fspath", "next", *_ARITHMETIC.split()]
    names += [f"r{name}" for name in _ARITHMETIC.split()]
    methods: dict[str, Any] = {f"__{name}__": fail for name in names}
    # A pool's worker reports a result that it cannot pickle by its repr, and dies unseen if that raises.
    return type("Unreachable", (), {**methods, "__repr__": lambda _: f"<{refusal(label, reason)}>"})()


class Unpacker:
    def __init__(self, entries: dict[Key, Entry], namespace: dict[str, Any]) -> None:
        self.entries = entries
        self.namespace = namespace
        self._values: dict[Key, Any] = {}

    def value_or_placeholder(self, key: Key, label: str) -> Any:
        try:
            return self.value(key)
        except Unreachable as error:
            return placeholder(label, error)

    def value(self, key: Key) -> Any:
        """A definition is known by its key before it is filled in, so what it holds may refer back to it."""
        if key in self._values:
            return self._values[key]
        entry = self.entries[key]
        for each in _needs(entry):
            self.value(each)
        if key not in self._values:
            try:
                made, fill = self._make(entry)
            except Unreachable:
                raise
            except Exception as error:
                raise Unreachable(f"{type(error).__name__}: {error}") from error
            if self._values.setdefault(key, made) is made and fill:
                fill()
        return self._values[key]

    def _make(self, entry: Entry) -> tuple[Any, Callable[[], None] | None]:
        assert not isinstance(entry, Inside)  # it has come with its owner
        if isinstance(entry, Refused):
            raise Unreachable(entry.reason)
        if isinstance(entry, Function):
            return self._function(entry)
        if isinstance(entry, Class):
            return self._class(entry)
        if isinstance(entry, Cell):
            return types.CellType(), None
        return self._finished(entry), None

    def _finished(self, entry: Pickled | Found | Imported | Named | Defined) -> Any:
        if isinstance(entry, Pickled):
            value = (unpickler := _Unpickler(entry.data, self.value)).load()
            self._values.update(unpickler.load())
            return value
        if isinstance(entry, Imported):
            return rebuilding.imported(entry.chain)
        if isinstance(entry, Found):
            found = importlib.import_module(str(entry.path[0]))
            for step in entry.path[1:]:
                found = (contents(found) or {})[step]
            return found
        if isinstance(entry, Defined):
            scope: dict[str, Any] = {}
            entry.statement.run(self.namespace, scope)
            return scope[entry.name]
        return self.namespace[entry.name]

    def _function(self, entry: Function) -> tuple[Any, Callable[[], None]]:
        code = marshal.loads(entry.code)
        if isinstance(entry.home, dict):
            scope = {"__builtins__": builtins}
        else:
            scope = self.namespace if entry.home == "__main__" else vars(importlib.import_module(entry.home))
        cells = tuple(map(self.value, entry.closure))
        function = types.FunctionType(code, scope, closure=cells)

        def part(key: Key, name: str) -> Any:
            return self.value_or_placeholder(key, f"{name} of {code.co_name}")

        def fill() -> None:
            for name, key in entry.attributes.items():
                with contextlib.suppress(TypeError):  # a placeholder cannot be the annotations
                    setattr(function, name, part(key, name))
            for name, cell, key in zip(code.co_freevars, cells, entry.closure):
                if (content := self.entries[key][0]) is not None and _is_empty(cell):
                    cell.cell_contents = part(content, name)  # type: ignore[arg-type]
            parameters = code.co_varnames[: code.co_argcount][::-1] + ("a default",) * len(entry.defaults)
            function.__defaults__ = tuple(map(part, entry.defaults[::-1], parameters))[::-1] or None
            function.__kwdefaults__ = {name: part(key, name) for name, key in entry.keyword_defaults.items()} or None
            if isinstance(entry.home, dict):
                scope.update({name: part(key, name) for name, key in entry.home.items()})

        return function, fill

    def _class(self, entry: Class) -> tuple[Any, Callable[[], None]]:
        body = {"__module__": "__main__", "__qualname__": entry.qualified_name}
        body |= {} if entry.slots is None else {"__slots__": entry.slots}
        bases = tuple(map(self.value, entry.bases))
        inherited = max(map(type, bases), key=lambda each: len(each.__mro__))
        metaclass = inherited if entry.metaclass is None else self.value(entry.metaclass)
        cls: Any = rebuilding.empty_class(metaclass, entry.name, bases, body)
        set_attribute: Any = rebuilding.native_metaclass(metaclass).__setattr__

        def fill() -> None:
            # Methods come first, as an attribute may be an instance that needs them to be unpickled.
            is_data = {name: not isinstance(self.entries[key], Function) for name, key in entry.attributes.items()}
            order = sorted(entry.attributes, key=lambda name: (is_data[name], name[0] != "_"))
            made_with_it = set(vars(cls))
            for name in entry.attributes:  # code may go by the order in which they were written
                if name[0] != "_" and name not in made_with_it:
                    set_attribute(cls, name, None)
            for name in order:
                try:
                    value = self._attribute(entry, name, cls)
                except Unreachable as error:
                    if vars(cls).get(name) is not None:
                        continue  # it has come with another, as the fields of a C structure do
                    value = placeholder(f"{entry.qualified_name}.{name}", error)
                with contextlib.suppress(AttributeError, TypeError):
                    set_attribute(cls, name, value)
            for key in entry.virtual_subclasses:
                with contextlib.suppress(Unreachable):
                    cls.register(self.value(key))

        return cls, fill

    def _attribute(self, entry: Class, name: str, cls: type) -> Any:
        if name not in entry.member_sources:
            return self.value(entry.attributes[name])
        try:
            entry.member_sources[name].run(self.namespace, scope := dict(vars(cls)))
        except Exception as error:
            raise Unreachable(f"{type(error).__name__}: {error}") from error
        if hasattr(type(scope[name]), "__set_name__"):
            scope[name].__set_name__(cls, name)
        return scope[name]


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, value: Callable[[Key], Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._value = value

    def persistent_load(self, key: Key) -> Any:
        return self._value(key)

    def find_class(self, module: str, name: str) -> Any:
        if module == "__main__":
            raise Unreachable(f"{name} can be pickled only by its name")
        return super().find_class(module, name)


def _needs(entry: Entry) -> list[Key]:
    if isinstance(entry, Class):
        return entry.bases if entry.metaclass is None else [entry.metaclass, *entry.bases]
    if isinstance(entry, Inside):
        return [entry.owner]
    return entry.needs if isinstance(entry, Pickled) else []


def _is_empty(cell: types.CellType) -> bool:
    return cell == types.CellType()
