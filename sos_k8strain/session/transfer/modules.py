"""Finds the user's own modules that a cell imports, and those that they import in turn."""

import functools
import os
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from sos_k8strain.cell.imports import Imports, imports_of
from sos_k8strain.session.transfer.import_path import folders_by_module

_DATA_FILE_LIMIT = 1 << 20  # a package's templates and tables go with it, but no dataset that lies in it
_ARCHIVES = (".zip", ".whl", ".egg", ".pyz")


class ModuleSearch:
    """One run's. What a cell does to sys.path holds for the cells after it."""

    def __init__(self) -> None:
        self.roots: list[Path] = []  # the folders that are known to be on the ranks' sys.path
        self._named: dict[Path, None] | None = None  # once code has computed a folder, those that it may have meant

    def add_roots(self, folders: Iterable[Path]) -> None:
        self.roots += [each for each in dict.fromkeys(folders) if each not in self.roots]

    def files_for(self, code: str, cwd: Path, own_folder: Path | None = None) -> list[Path]:
        """Where the text does not tell which folder is added, every module that it could mean is taken."""
        found: dict[Path, None] = {}
        read = [(imports_of(code), own_folder or cwd)] if "import" in code or "path" in code or "site" in code else []
        index: dict[str, list[Path]] | None = None
        queue = list(read)
        while queue:
            imports, folder = queue.pop()
            if self._take_folders(imports, cwd, folder):
                index, queue = None, [each for each in read if each != (imports, folder)]  # their imports may lie there
            if index is None and self._named is not None:
                index = folders_by_module(cwd, self._named)
            archives = (path for path in imports.folders if path.endswith(_ARCHIVES))
            files = list(filter(os.path.isfile, _places([*imports.files, *archives], cwd, folder)))
            for module in imports.modules:
                name = module.partition(".")[0]
                guesses = index.get(name, []) if index and name not in sys.stdlib_module_names else []
                files += resolve(module, [*self.roots, *guesses], folder)
            for file in files:
                if file not in found:
                    found[file] = None
                    read.append((_imports_in(file), file.parent))
                    queue.append(read[-1])
        return _with_whole_packages(found)

    def _take_folders(self, imports: Imports, cwd: Path, folder: Path) -> bool:
        """Returns whether there are new places to look in."""

        def existing(paths: Iterable[str]) -> Iterator[Path]:
            return filter(os.path.isdir, _places(paths, cwd, folder))

        before = len(self.roots), self._named and len(self._named)
        self.add_roots(existing(imports.folders))
        if imports.computes_folders or not all(any(existing([each])) for each in imports.folders):
            self._named = {cwd: None} | (self._named or {}) | dict.fromkeys(existing(imports.named_paths))
        return before != (len(self.roots), self._named and len(self._named))


def _places(paths: Iterable[str], cwd: Path, folder: Path) -> Iterator[Path]:
    """What code in that folder may mean by them."""
    for path in paths:
        for base in (folder,) if path.startswith("__file__") else (cwd, folder):
            yield Path(os.path.normpath(base / os.path.expanduser(path)))


def _with_whole_packages(found: dict[Path, None]) -> list[Path]:
    packages = {file.parent for file in found if file.name == "__init__.py"}
    # A package may import its own parts by computed names, so it goes whole.
    outermost = (package for package in packages if packages.isdisjoint(package.parents))
    return list(found | dict.fromkeys(file for package in outermost for file in _package_files(str(package))))


def resolve(module: str, roots: list[Path], folder: Path) -> Iterator[Path]:
    """The user's files that importing it would run. A relative name starts from `folder`."""
    name = module.lstrip(".")
    dots = len(module) - len(name)
    for root in [folder, *folder.parents][dots - 1 : dots] if dots else roots:
        for part in name.split("."):
            root = root / part
            if not part.isidentifier():
                break
            if os.path.isfile(root / "__init__.py"):
                yield root / "__init__.py"
            elif os.path.isfile(f"{root}.py"):
                yield Path(f"{root}.py")
                break
            elif not os.path.isdir(root):
                yield from filter(os.path.isfile, (Path(f"{root}{suffix}") for suffix in EXTENSION_SUFFIXES))
                break


def _imports_in(file: Path) -> Imports:
    try:
        return _imports_of_version(file, file.stat().st_ctime_ns) if file.suffix == ".py" else Imports((), ())
    except OSError:
        return Imports((), ())  # shipping it says why


@functools.lru_cache(maxsize=4096)
def _imports_of_version(file: Path, version: int) -> Imports:
    return imports_of(file.read_bytes())


def _package_files(package: str) -> Iterator[Path]:
    for folder, folders, files in os.walk(package):
        is_code = any(name.endswith(".py") for name in files)
        # Below a folder with no code, one level may hold templates or configuration. Deeper ones are datasets.
        is_near = is_code or (len(files) <= 100 and os.path.isfile(os.path.join(folder, "..", "__init__.py")))
        folders[:] = [name for name in folders if is_near and name[0] != "." and name != "__pycache__"]
        for path in (Path(folder, name) for name in files if is_near and name[0] != "."):
            if os.path.isfile(path) and (path.suffix in (".py", ".so") or os.path.getsize(path) <= _DATA_FILE_LIMIT):
                yield path
