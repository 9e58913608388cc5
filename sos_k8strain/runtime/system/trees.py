"""Operations on trees of files that the agent's folders share."""

from __future__ import annotations

import contextlib
import glob
import os
import shutil


def remove_tree(root: str) -> None:
    """Removes what it can of a tree that may hold read-only folders."""
    for folder, _, _ in os.walk(root):
        with contextlib.suppress(OSError):
            os.chmod(folder, 0o700)
    shutil.rmtree(root, ignore_errors=True)


def mark(path: str) -> tuple[int, int] | None:
    """Changes when the file does."""
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def marks_below(root: str) -> dict[str, tuple[int, int]]:
    """Each file's mark, by its name from the root. Links to folders are not followed."""
    marks = {}
    folders = [""]
    for prefix in folders:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(f"{root}/{prefix}") as entries:
            for entry in entries:
                with contextlib.suppress(FileNotFoundError):
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(f"{prefix}{entry.name}/")
                    elif entry.is_file():
                        status = entry.stat()
                        marks[prefix + entry.name] = status.st_size, status.st_mtime_ns
    return marks


def is_site(folder: str) -> bool:
    """Whether packages are installed in it, as opposed to developed."""
    if os.path.basename(folder) in ("site-packages", "dist-packages"):
        return True
    try:
        with os.scandir(folder) as entries:
            return any(entry.name.endswith(".dist-info") for entry in entries)
    except OSError:
        return False


def bytecode_of(path: str) -> list[str]:
    folder, name = os.path.split(path)
    pattern = glob.escape(os.path.join(folder, "__pycache__", name[:-3])) + ".*.pyc"
    return glob.glob(pattern) if name.endswith(".py") else []


def inside(folder: str, name: str) -> str:
    path = os.path.normpath(os.path.join(folder, name))
    if not path.startswith(folder + os.sep):
        raise ValueError(f"{name!r} lies outside its folder")
    return path


def write_text(path: str, text: str, mode: int = 0o644) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "w", encoding="utf-8", errors="surrogateescape", newline="") as file:
        file.write(text)
    os.chmod(path, mode)


def replace_text(path: str, text: str, mode: int = 0o644) -> None:
    """A reader finds the old text or the new, also where several write at once."""
    partial = f"{path}.{os.urandom(4).hex()}"
    try:
        write_text(partial, text, mode)
        os.replace(partial, path)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(partial)
        raise
