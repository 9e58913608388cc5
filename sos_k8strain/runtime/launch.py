"""`%launch`, which the kernel turns into a call of this module: a script runs in the rank as its main program."""

from __future__ import annotations

import contextlib
import functools
import glob
import importlib.machinery
import importlib.util
import linecache
import os
import sys
import types
from collections.abc import Iterator
from typing import Any

from .protocol import launch_line
from .rank import scripts
from .rank.failures import CommandFailed
from .rank.reporting import seat

_MAIN_NAMES = ("__main__", "__mp_main__")  # by the second, what a spawned child pickles finds its class
_own_modules: list[str] = []  # the user's, which the last script imported


def run(line: str, home: str = "~") -> None:
    caller = sys._getframe(1)
    lookup = functools.partial(_value_of, {**caller.f_globals, **caller.f_locals}, home)
    command = launch_line.read(line, lookup, lambda pattern: sorted(glob.glob(pattern)))
    target = command.target if command.is_module else scripts.in_this_pod(command.target)
    folder = os.getcwd() if command.is_module else os.path.dirname(os.path.realpath(target))
    main, pid = types.ModuleType("__main__"), os.getpid()
    try:
        with _as_the_main_program(main, folder):
            sys.argv = [target, *map(scripts.in_this_pod, command.arguments)]
            code = _load_module(target, main) if command.is_module else _load_script(target, main)
            scripts.register(code.co_filename)
            scripts.let_errors_through()
            exec(code, vars(main))
    except SystemExit as ending:
        if ending.code not in (None, 0):
            _shorten(ending, main)
            raise
    finally:
        caller.f_globals.update({name: value for name, value in list(vars(main).items()) if not name.startswith("__")})
    if os.getpid() != pid:
        raise SystemExit  # a child that the script forked ends with it


def _shorten(ending: SystemExit, main: types.ModuleType) -> None:
    """argparse and click have said what is wrong, and their frames would bury that."""
    ending.__suppress_context__ = ending.code != 1
    entry, last = ending.__traceback__, None
    while entry:
        last = entry if entry.tb_frame.f_globals is vars(main) else last
        entry = entry.tb_next
    if last:
        last.tb_next = None


def _value_of(variables: dict[str, Any], home: str, field: str, is_quoted: bool) -> str:
    if field == "~":
        return home
    name, *attributes = field.strip("${}").split(".")
    if field.startswith("$"):
        if name not in os.environ:
            raise CommandFailed(
                f"{name} is not set in the ranks. Add %environ={name}=VALUE to the run's header, "
                f"or put {field} in single quotes."
            )
        return os.environ[name]
    if name in variables:
        return str(functools.reduce(getattr, attributes, variables[name]))
    if name == "k8strain":
        return str(functools.reduce(getattr, attributes, importlib.import_module(name)))
    if is_quoted:
        return field  # such as a pattern for checkpoints' names
    raise NameError(f"name '{name}' is not defined. To pass {field} as it is, write {{{field}}}")


@contextlib.contextmanager
def _as_the_main_program(main: types.ModuleType, folder: str) -> Iterator[None]:
    """The script gets globals of its own, so that no variable of a cell can change what it does."""
    cells, argv, cwd = sys.modules["__main__"], sys.argv, os.getcwd()
    for name in _own_modules:  # they may have been edited, or have read the last script's arguments
        sys.modules.pop(name, None)
    known = set(sys.modules)
    importlib.invalidate_caches()
    linecache.checkcache()
    # The notebook's folder stays, but behind the installed packages, which under torchrun it could not hide.
    before = list(sys.path)
    sys.path[:] = dict.fromkeys([folder, *(each for each in before if each != cwd), cwd])
    sys.modules.update(dict.fromkeys(_MAIN_NAMES, main))
    try:
        yield
    finally:
        sys.modules.update(dict.fromkeys(_MAIN_NAMES, cells))
        sys.argv = argv
        sys.path[:] = dict.fromkeys([*before, *sys.path])  # the script's functions may still import
        os.chdir(cwd)
        _own_modules[:] = _own_among(set(sys.modules) - known, (folder, cwd, seat().workspace))


def _own_among(names: set[str], folders: tuple[str, ...]) -> list[str]:
    """Only whole packages of plain Python can be imported a second time."""
    prefixes = tuple(os.path.join(each, "") for each in folders)
    others = {name.partition(".")[0] for name in names if not _lies_in(sys.modules.get(name), prefixes)}
    packages = names - others - {"k8strain"}
    return [name for name in names if name.partition(".")[0] in packages]


def _lies_in(module: object, folders: tuple[str, ...]) -> bool:
    if not issubclass(type(module), types.ModuleType):
        return False
    spec = object.__getattribute__(module, "__dict__").get("__spec__")  # a lazy module loads at any other question
    place = spec and (spec.origin or next(iter(getattr(spec.submodule_search_locations, "_path", ())), None))
    if not isinstance(place, str) or "-packages/" in place or place.startswith(os.path.dirname(os.__file__)):
        return False
    return os.path.abspath(place).startswith(folders) and (place.endswith(".py") or os.path.isdir(place))


def _load_script(path: str, main: types.ModuleType) -> types.CodeType:
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        raise CommandFailed(
            f"%launch cannot read {path}: {error.strerror}. Give a script's path from the notebook's folder. "
            "If the cell computes that path, name the file in %sync= too."
        ) from None
    main.__file__ = file_name = os.path.abspath(path)
    main.__loader__ = importlib.machinery.SourceFileLoader("__main__", file_name)
    return compile(source, file_name, "exec", dont_inherit=True)


def _load_module(name: str, main: types.ModuleType) -> types.CodeType:
    spec = importlib.util.find_spec(name)
    if spec and spec.submodule_search_locations is not None:
        spec = importlib.util.find_spec(name := f"{name}.__main__")
    code: types.CodeType | None = spec and spec.loader.get_code(name)  # type: ignore[assignment, union-attr]
    if not (spec and code):
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    vars(main).update(__file__=spec.origin, __loader__=spec.loader, __package__=spec.parent, __spec__=spec)
    sys.argv[0] = str(spec.origin)
    return code
