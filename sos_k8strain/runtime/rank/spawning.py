"""Lets a process that `multiprocessing` spawns use what the run's cells defined.

Such a child runs its parent's main file again. That would be one cell only, and with no `__main__` guard it would
start the training again. So the child gets a stand-in: names are made when first used, functions and classes from
their source and other values from a pickle. A cell that has the guard is then run, as a script would be.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import functools
import importlib
import inspect
import io
import os
import pickle
import symtable
import sys
import types
from collections.abc import Iterator
from typing import Any

from ..codec import VALUE_LIMIT
from ..system.trees import write_text
from .reporting import seat
from .sources import find_shipped_folders

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
Recipe = tuple[str, Any]


def adjust(spawn: Any, namespace: dict[str, Any], cells: list[str]) -> None:
    preparation_data = spawn.get_preparation_data

    def with_stand_in(name: str) -> Any:
        data = preparation_data(name)
        if cells and data.get("init_main_from_path") == namespace.get("__file__"):
            data["init_main_from_path"] = _write_stand_in(namespace, cells)
        return data

    spawn.get_preparation_data = with_stand_in


def adopt(namespace: dict[str, Any]) -> None:
    """Runs in the child, as the stand-in's only code."""
    path = namespace["__file__"] + ".pickle"
    with open(path, "rb") as file:
        recipes, cell, main_file, is_guarded = pickle.load(file)
    find_shipped_folders(seat().workspace)
    sys.modules["__main__"] = sys.modules[namespace["__name__"]]
    lazy = namespace["__builtins__"] = _LazyNames(namespace, recipes)
    namespace.update(__getattr__=lazy.attribute, __file__=main_file)
    if is_guarded:
        exec(compile(_parse(cell), cell, "exec", dont_inherit=True), namespace)


class _LazyNames(dict[str, Any]):
    """Python looks here, in the built-ins, for a name that the module lacks."""

    def __init__(self, namespace: dict[str, Any], recipes: dict[str, Recipe]) -> None:
        super().__init__({name: value for name, value in vars(builtins).items() if name not in recipes})
        self._namespace = namespace
        self._recipes = recipes

    def __missing__(self, name: str) -> Any:
        if name not in self._recipes:
            return vars(builtins)[name]
        kind, detail = self._recipes.pop(name)
        if kind == "source":
            exec(compile(detail[1], detail[0], "exec", dont_inherit=True), self._namespace)
        elif kind == "modules":
            self._namespace[name] = next(iter([importlib.import_module(module) for module in detail]))
        elif kind == "pickle":
            self._namespace[name] = pickle.loads(detail)
        else:
            raise NameError(
                f"{name} cannot reach a spawned process ({detail}). Make it there, or pass it as an argument"
            )
        return self._namespace[name]

    def attribute(self, name: str) -> Any:
        if name in self._namespace:
            return self._namespace[name]
        if name not in self._recipes:
            raise AttributeError(f"the cells define no {name!r}")
        return self[name]


def _write_stand_in(namespace: dict[str, Any], cells: list[str]) -> str:
    current = _parse(cells[-1])
    unguarded = [node for node in current.body if not _is_guard(node)]
    is_guarded = len(unguarded) < len(current.body)
    statements = [(cell, node) for cell in cells for node in _statements(_parse(cell))]
    definitions = [(cell, node) for cell, node in statements if _defined_name(node)]
    used = [*(node for _, node in definitions), *(unguarded if is_guarded else ())]
    names = {name for node in used for name in _globals_of(symtable.symtable(ast.unparse(node), "cell", "exec"))}
    names.update(filter(None, (_defined_name(node) for _, node in definitions)))
    imported = [alias.name for _, node in statements if isinstance(node, ast.Import) for alias in node.names]
    recipes = {
        name: _recipe(name, namespace[name], definitions, imported)
        for name in names
        if name in namespace and not name.startswith("__")
    }
    # One file for each cell, so that a DataLoader that starts workers at every epoch does not fill the disk.
    path = os.path.join(seat().scratch, "main-" + os.path.basename(cells[-1]))
    if not os.path.exists(path):
        write_text(path, f"import {__name__}\n{__name__}.adopt(globals())\n")
    partial = f"{path}.{os.urandom(4).hex()}"
    with open(partial, "wb") as file:
        pickle.dump((recipes, cells[-1], namespace["__file__"], is_guarded), file)
    os.replace(partial, path + ".pickle")
    return path


def _recipe(name: str, value: Any, definitions: list[tuple[str, ast.stmt]], imported: list[str]) -> Recipe:
    if isinstance(value, types.ModuleType):
        parts = [each for each in imported if each.startswith(value.__name__ + ".") and each in sys.modules]
        return "modules", [value.__name__, *parts]
    candidates = [(cell, node) for cell, node in definitions if _defined_name(node) == name]
    is_ours = getattr(value, "__module__", None) == "__main__" and getattr(value, "__name__", "") in (name, "<lambda>")
    if candidates and is_ours:
        code = getattr(inspect.unwrap(value), "__code__", None)
        exact = [each for each in candidates if code and (code.co_filename, code.co_firstlineno) == _start(*each)]
        cell, node = (exact or candidates)[-1]
        future = [each for each in _parse(cell).body if getattr(each, "module", None) == "__future__"]
        return "source", (cell, ast.Module([*future, node], []))
    try:
        _BoundedPickler(data := io.BytesIO()).dump(value)
    except Exception as error:
        return "refusal", str(error)
    return "pickle", data.getvalue()


class _BoundedPickler(pickle.Pickler):
    """Stops before it copies the array or tensor that would pass the limit."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._file = file

    def reducer_override(self, value: Any) -> Any:
        size = getattr(value, "nbytes", 0) if hasattr(type(value), "nbytes") else 0
        if self._file.tell() + (size if isinstance(size, int) else 0) > VALUE_LIMIT:
            raise ValueError(f"it is over {VALUE_LIMIT >> 20} MiB")
        return NotImplemented


def _globals_of(scope: symtable.SymbolTable) -> Iterator[str]:
    for symbol in scope.get_symbols():
        if symbol.is_referenced() and (symbol.is_global() or not isinstance(scope, symtable.Function)):
            yield symbol.get_name()
    for inner in scope.get_children():
        yield from _globals_of(inner)


def _start(cell: str, node: ast.stmt) -> tuple[str, int]:
    return cell, min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))


@functools.cache
def _parse(cell: str) -> ast.Module:
    with contextlib.suppress(OSError, SyntaxError), open(cell, encoding="utf-8") as file:
        return ast.parse(file.read(), cell)
    return ast.Module([], [])


def _statements(tree: ast.AST) -> Iterator[ast.stmt]:
    """Those of the module's own scope, also under `if`, `with` and the like."""
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, ast.stmt):
            yield node
        if not isinstance(node, (*_DEFINITIONS, ast.expr)):
            yield from _statements(node)


def _defined_name(node: ast.stmt) -> str | None:
    if isinstance(node, ast.Assign) and isinstance(node.value, ast.Lambda):
        return getattr(node.targets[0], "id", None)
    return node.name if isinstance(node, _DEFINITIONS) else None


def _is_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and any(getattr(each, "id", "") == "__name__" for each in ast.walk(node.test))
