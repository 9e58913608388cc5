"""What a piece of Python imports, as far as its text shows."""

import ast
import functools
from collections.abc import Iterable
from typing import NamedTuple

from sos_k8strain.cell.compiler_warnings import without_warnings


class Imports(NamedTuple):
    modules: tuple[str, ...]  # dotted; a relative one starts with its dots
    folders: tuple[str, ...]  # that it adds to sys.path
    computes_folders: bool = False  # whether it also adds some that only running it would tell
    named_paths: tuple[str, ...] = ()  # the strings in its assignments and loops, of which those may be made


_PATH_TOOLS = {"os", "osp", "path", "pathlib", "Path", "str", "join", "dirname", "abspath", "realpath", "__file__"}
_LONGEST_PATH = 200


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
    changes: list[tuple[ast.expr, ast.expr]] = []  # what is assigned or added to, and the value
    sys_paths = {"sys.path", "os.sys.path"}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules += (alias.name for alias in node.names)
            sys_paths.update(f"{alias.asname}.path" for alias in node.names if alias.name == "sys")
        elif isinstance(node, ast.ImportFrom):
            parent = "." * node.level + (f"{node.module}." if node.module else "")
            modules += (parent + alias.name for alias in node.names)  # any of these may be a submodule
            sys_paths.update(alias.asname or "path" for alias in node.names if parent + alias.name == "sys.path")
        elif isinstance(node, ast.Call) and node.args:
            name = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
            if name in ("import_module", "__import__"):
                modules += _texts(node.args[0])[:1]
            elif name == "addsitedir":
                changes.append((ast.Name("sys.path"), node.args[0]))
            elif name in ("append", "insert", "extend") and isinstance(node.func, ast.Attribute):
                changes.append((node.func.value, node.args[-1]))
        elif isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign) and node.value:
            changes.append((node.targets[0] if isinstance(node, ast.Assign) else node.target, node.value))
        elif isinstance(node, ast.For):
            changes.append((node.target, node.iter))
    added = [value for target, value in changes if _dotted(target) in sys_paths]
    if all(_texts(each) and _names_in(each) <= _PATH_TOOLS for each in added):
        return Imports(tuple(modules), _paths_in(added))
    return Imports(tuple(modules), _paths_in(added), True, _paths_in(value for _, value in changes))


def _dotted(node: ast.expr) -> str:
    if isinstance(node, ast.Subscript):
        return _dotted(node.value)
    return f"{_dotted(node.value)}.{node.attr}" if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def _names_in(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def _paths_in(expressions: Iterable[ast.expr]) -> tuple[str, ...]:
    """Each item of a list is a path of its own."""
    paths: dict[str, None] = {}
    for expression in expressions:
        lists = [each for each in ast.walk(expression) if isinstance(each, ast.List | ast.Tuple)]
        for item in [item for each in lists for item in each.elts] or [expression]:
            if 0 < len(path := "/".join(_texts(item))) <= _LONGEST_PATH:
                paths[path] = None
    return tuple(paths)


def _texts(node: ast.AST) -> list[str]:
    """In order, so that os.path.join("..", "src") and str(Path("..") / "src") both give the folder's parts."""
    if isinstance(node, ast.Constant):
        return [node.value] if isinstance(node.value, str) else []
    texts = [text for child in ast.iter_child_nodes(node) for text in _texts(child)]
    return [*texts, ".."] if isinstance(node, ast.Attribute) and node.attr == "parent" else texts
