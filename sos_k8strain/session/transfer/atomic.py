"""Files and new folders get their names only once they are whole: half a checkpoint is worse than none."""

import contextlib
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from sos_k8strain.runtime.system.trees import remove_tree


class PendingFolders:
    def __init__(self, new_folders: Sequence[Path]) -> None:
        new = set(new_folders)
        self._hidden = {folder: _hidden_beside(folder) for folder in new_folders if folder.parent not in new}

    def __enter__(self) -> "PendingFolders":
        return self

    def __exit__(self, *_: object) -> None:
        for hidden in self._hidden.values():
            remove_tree(str(hidden))

    def place_for(self, path: Path) -> Path:
        folder = next((each for each in (path, *path.parents) if each in self._hidden), None)
        return self._hidden[folder] / path.relative_to(folder) if folder else path

    def show(self, but: Collection[Path]) -> None:
        for folder, hidden in self._hidden.items():
            if folder not in but:
                hidden.rename(folder)


def write_whole(path: Path, parts: Iterator[memoryview | None], nanoseconds: int, is_executable: bool = False) -> bool:
    """Leaves what was there unless every part comes."""
    partial = _hidden_beside(path)
    is_whole = True
    mode = 0o777 if is_executable else 0o666  # less the user's umask
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            for part in parts:
                is_whole &= part is not None
                file.write(part or b"")
        with contextlib.suppress(OSError, OverflowError):  # so that the newest in the pod is the newest here
            os.utime(partial, ns=(nanoseconds, nanoseconds))
        if is_whole:
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    return is_whole


def _hidden_beside(path: Path) -> Path:
    return path.with_name(f".{os.urandom(4).hex()}.partial")
