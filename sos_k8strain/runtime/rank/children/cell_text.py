"""What the text of a run's cells says: which names they bind, import and change, and which statements can run again."""

from __future__ import annotations

import ast
import collections
import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

Chain = tuple[str, ...]  # `a.b.c`
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DEFINITIONS = (*_FUNCTIONS, ast.ClassDef)
_MUTATORS = {"add", "append", "clear", "discard", "extend", "insert", "pop", "remove", "setdefault", "update"}
_CONSTANTS = (str, bytes, int, float, bool, type(None))


class Statement(NamedTuple):
    cell: str
    node: ast.stmt

    def run(self, namespace: dict[str, Any], scope: dict[str, Any]) -> None:
        future = [each for each in parse(self.cell).body if getattr(each, "module", None) == "__future__"]
        exec(compile(ast.Module([*future, self.node], []), self.cell, "exec", dont_inherit=True), namespace, scope)


class Write(NamedTuple):
    """To an attribute, or else to the items of a container."""

    chain: Chain
    is_attribute: bool
    key: ast.Constant | None = None  # of the item, if the text tells it


class CellText:
    def __init__(self, cells: Sequence[str]) -> None:
        self.statements = [Statement(cell, node) for cell in cells for node in _statements(parse(cell))]
        self.unconditional = [Statement(cell, node) for cell in cells for node in parse(cell).body]
        nodes = [node for cell in cells for node in ast.walk(parse(cell))]
        self.names = {node.id for node in nodes if isinstance(node, ast.Name)}
        self.attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        self.writes = [write for node in nodes for write in _writes(node)]
        self.imports: dict[str, Chain] = dict(pair for node in nodes for pair in _imports(node))
        self.imported_modules = [
            alias.name for _, node in self.statements if isinstance(node, ast.Import) for alias in node.names
        ]
        self.defined = {node.name for _, node in self.statements if isinstance(node, _DEFINITIONS)}
        self._written = {word for write in self.writes for word in (write.chain[0], write.chain[-1])}
        self._bindings = collections.Counter(name for _, node in self.statements for name in _bound_by(node))
        self._bindings.update(name for node in nodes if isinstance(node, ast.Global) for name in node.names * 2)

    def calls_made(self) -> set[Chain]:
        """By the cells themselves or by the functions that they call, outside any `__main__` guard."""
        functions = {node.name: node for _, node in self.statements if isinstance(node, _FUNCTIONS)}
        queue: list[ast.AST] = [node for _, node in self.unconditional]
        found = set()
        while queue:
            node = queue.pop()
            if isinstance(node, ast.Call) and (chain := chain_of(node.func)):
                found.add(chain)
                queue += functions.pop(chain[0]).body if chain[0] in functions else ()
            if not isinstance(node, (*_DEFINITIONS, ast.Lambda)) and not is_guard(node):
                queue += ast.iter_child_nodes(node)
        return found

    def source_of(self, name: str, namespace: Mapping[str, Any]) -> Statement | None:
        """The definition of a global name, if running it again would make what the name has now."""
        found = [each for each in self.statements if isinstance(each.node, _DEFINITIONS) and each.node.name == name]
        if not found or self._bindings[name] > len(found) or name in self._written:
            return None
        is_surely_last = len(found) == 1 or found[-1] in self.unconditional
        return found[-1] if is_surely_last and self.can_repeat(found[-1].node, namespace) else None

    def source_of_member(self, owner: str, name: str, namespace: Mapping[str, Any]) -> Statement | None:
        """The same for an attribute of a class, such as a lock, that a call or a decorator has made."""
        classes = [each for each in self.statements if isinstance(each.node, ast.ClassDef) and each.node.name == owner]
        if not classes or name in self._written:
            return None
        found = [node for node in _statements(classes[-1].node) if name in _bound_by(node)]
        is_made = found and (isinstance(found[0], _DEFINITIONS) or isinstance(getattr(found[0], "value", 0), ast.Call))
        can_repeat = is_made and len(found) == 1 and self.can_repeat(found[0], namespace)
        return Statement(classes[-1].cell, found[0]) if can_repeat else None

    def can_repeat(self, node: ast.AST, namespace: Mapping[str, Any]) -> bool:
        """Whether all that it reads as it runs is still what it was."""
        for each in _evaluated(node):
            if isinstance(each, ast.Attribute) and each.attr in self._written:
                return False
            if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Load) and each.id in namespace:
                is_fixed = each.id in self.defined or type(namespace[each.id]) in _CONSTANTS
                if each.id not in self.imports and not (is_fixed and self._bindings[each.id] <= 1):
                    return False
        return True


@functools.cache
def parse(cell: str) -> ast.Module:
    with contextlib.suppress(OSError, SyntaxError), open(cell, encoding="utf-8") as file:
        return ast.parse(file.read(), cell)
    return ast.Module([], [])


def is_guard(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and any(getattr(each, "id", "") == "__name__" for each in ast.walk(node.test))


def names_in(nodes: Iterable[ast.AST]) -> set[str]:
    return {each.id for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name)}


def chain_of(node: ast.AST) -> Chain:
    if isinstance(node, ast.Attribute) and (start := chain_of(node.value)):
        return (*start, node.attr)
    return (node.id,) if isinstance(node, ast.Name) else ()


def _statements(tree: ast.AST) -> Iterator[ast.stmt]:
    """Those of its own scope, also under `if`, `with` and the like."""
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, ast.stmt):
            yield node
        if not isinstance(node, (*_DEFINITIONS, ast.expr)):
            yield from _statements(node)


def _evaluated(node: ast.AST) -> Iterator[ast.AST]:
    """All but the bodies of functions."""
    yield node
    later = node.body if isinstance(node, _FUNCTIONS) else [node.body] if isinstance(node, ast.Lambda) else []
    for child in ast.iter_child_nodes(node):
        if child not in later:
            yield from _evaluated(child)


def _bound_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, _DEFINITIONS):
        return [statement.name]
    parts = [each for each in ast.iter_child_nodes(statement) if isinstance(each, (ast.expr, ast.withitem))]
    stored = [
        each.id for part in parts for each in ast.walk(part) if isinstance(each, ast.Name) and _is_changed(each.ctx)
    ]
    return stored * 2 if isinstance(statement, ast.For) else stored


def _is_changed(context: ast.expr_context) -> bool:
    return not isinstance(context, ast.Load)


def _imports(node: ast.AST) -> Iterator[tuple[str, Chain]]:
    if isinstance(node, ast.Import):
        for alias in node.names:
            parts = tuple(alias.name.split("."))
            yield (alias.asname, parts) if alias.asname else (parts[0], parts[:1])
    elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
        for alias in node.names:
            yield alias.asname or alias.name, (*node.module.split("."), alias.name)


def _writes(node: ast.AST) -> Iterator[Write]:
    if isinstance(node, ast.Attribute) and _is_changed(node.ctx) and (chain := chain_of(node)):
        yield Write(chain, True)
    elif isinstance(node, ast.Subscript) and _is_changed(node.ctx):
        while isinstance(node.value, ast.Subscript):
            node = node.value
        if chain := chain_of(node.value):
            yield Write(chain, False, node.slice if isinstance(node.slice, ast.Constant) else None)
    elif isinstance(node, ast.Call) and (chain := chain_of(node.func)):
        if len(chain) > 1 and chain[-1] in _MUTATORS:
            yield Write(chain[:-1], False)
        elif chain in (("setattr",), ("delattr",)) and len(node.args) > 1 and (owner := chain_of(node.args[0])):
            name = node.args[1]
            if isinstance(name, ast.Constant) and isinstance(name.value, str):
                yield Write((*owner, name.value), True)
