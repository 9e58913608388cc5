"""Finds the user's own modules that a cell imports, and those that they import in turn."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path

from sos_k8strain.cell.imports import Imports, imports_of

_DATA_FILE_LIMIT = 1 << 20  # a package's templates and tables go with it, but no dataset that lies in it


def local_modules(code: str, roots: list[Path], cwd: Path) -> list[Path]:
    """`roots` are the folders on the ranks' sys.path, and gain those that the code adds to it."""
    found: dict[Path, None] = {}
    packages: set[Path] = set()
    queue: list[tuple[Imports, Path]] = [(imports_of(code), cwd)] if "import" in code or "path" in code else []
    while queue:
        imports, folder = queue.pop()
        added = (
            Path(os.path.normpath(base / each))
            for each in imports.folders
            for base in (cwd, folder, folder / "__file__")
        )
        roots += [each for each in dict.fromkeys(added) if each not in roots and os.path.isdir(each)]
        for file in (file for module in imports.modules for file in resolve(module, roots, folder)):
            if file not in found:
                found[file] = None
                queue.append((_imports_in(file), file.parent))
                if file.name == "__init__.py":
                    packages.add(file.parent)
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
                break


def _imports_in(file: Path) -> Imports:
    try:
        return _imports_of_version(file, file.stat().st_ctime_ns)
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
