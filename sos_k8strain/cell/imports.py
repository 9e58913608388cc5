"""What a piece of Python imports, as far as its text shows."""

import ast
import functools
from typing import NamedTuple

from sos_k8strain.cell.compiler_warnings import without_warnings


class Imports(NamedTuple):
    modules: tuple[str, ...]  # dotted; a relative one starts with its dots
    folders: tuple[str, ...]  # that it adds to sys.path


@functools.lru_cache(maxsize=4)  # a starting cell is read for its imports, and for its prologue
def parse_quietly(source: str | bytes) -> ast.Module | None:
    try:
        with without_warnings():
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None  # the ranks report it


def imports_of(source: str | bytes) -> Imports:
    if (tree := parse_quietly(source)) is None:
        return Imports((), ())
    modules: list[str] = []
    folders: list[str] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules += (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = "." * node.level + (f"{node.module}." if node.module else "")
            modules += (parent + alias.name for alias in node.names)  # any of these may be a submodule
        elif isinstance(node, ast.Call) and node.args:
            name = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
            if name in ("import_module", "__import__"):
                modules += _texts(node.args[0])[:1]
            elif name in ("append", "insert") and ast.unparse(node.func).endswith(f"path.{name}"):
                folders += ["/".join(texts)] if (texts := _texts(node.args[-1])) else []
    return Imports(tuple(modules), tuple(folders))


def _texts(node: ast.AST) -> list[str]:
    """In order, so that os.path.join("..", "src") and str(Path("..") / "src") both give the folder's parts."""
    if isinstance(node, ast.Constant):
        return [node.value] if isinstance(node.value, str) else []
    texts = [text for child in ast.iter_child_nodes(node) for text in _texts(child)]
    return [*texts, ".."] if isinstance(node, ast.Attribute) and node.attr == "parent" else texts
