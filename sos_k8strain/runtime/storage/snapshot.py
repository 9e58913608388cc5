"""One version of a dataset on a disk. Processes that share the disk keep it from each other with a lock."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
from collections.abc import Iterable
from typing import Any

from ..system.trees import marks_below, remove_tree, replace_text
from .downloading import File

_BLOCK_BYTES = 4096  # the least that a file takes, also in tmpfs
DRAFT = "draft-"


def cost_of(files: Iterable[File]) -> int:
    return sum(-(-file.size // _BLOCK_BYTES) * _BLOCK_BYTES for file in files)


class Snapshot:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.source = os.path.basename(os.path.dirname(folder))
        self.files = os.path.join(folder, "files")
        self.is_draft = os.path.basename(folder).startswith(DRAFT)

    @property
    def about(self) -> dict[str, Any]:
        """Its `bytes`; their `cost` on the disk; how much of that is `fresh`, and so in no earlier version."""
        return {"name": "", "bytes": 0, "cost": 0, "fresh": 0, "made": 0, **self._read("about.json", {})}

    @property
    def used_at(self) -> float:
        try:
            return os.path.getmtime(os.path.join(self.folder, "hold"))
        except OSError:
            return 0

    def describe(self, about: dict[str, Any]) -> None:
        replace_text(os.path.join(self.folder, "about.json"), json.dumps(about))

    def record(self, files: Iterable[File]) -> None:
        replace_text(os.path.join(self.folder, "listing.json"), json.dumps(list(files)))

    def intact_files(self) -> tuple[dict[str, File], bool]:
        """Those that are as they were written, and whether the copy is exactly what was listed."""
        listed = [File(*each) for each in self._read("listing.json", [])]
        marks = marks_below(self.files)
        intact = {file.name: file for file in listed if marks.get(file.name) == file.mark}
        return intact, 0 < len(intact) == len(listed) == len(marks)

    def hold(self) -> int:
        """Until the descriptor is closed."""
        os.makedirs(self.folder, exist_ok=True)
        fd = os.open(os.path.join(self.folder, "hold"), os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.flock(fd, fcntl.LOCK_SH)
        os.utime(fd)
        return fd

    @property
    def is_held(self) -> bool:
        try:
            with open(os.path.join(self.folder, "hold"), "r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def replace_with(self, draft: Snapshot) -> None:
        """Its files come last, so that they are never seen in part."""
        for part in ("listing.json", "about.json"):
            os.replace(os.path.join(draft.folder, part), os.path.join(self.folder, part))
        if os.path.lexists(self.files):
            os.chmod(self.files, 0o755)
            os.rename(self.files, os.path.join(draft.folder, "replaced"))
        for folder, _, _ in os.walk(draft.files):
            if folder != draft.files:  # which could not be moved otherwise
                os.chmod(folder, 0o555)
        os.rename(draft.files, self.files)
        os.chmod(self.files, 0o555)

    def drop_files(self, path: str) -> int:
        """Those at or below the path. Returns their bytes."""
        intact, _ = self.intact_files()
        dropped = [file for file in intact.values() if f"{file.name}/".startswith(f"{path}/")]
        for file in dropped:
            place = os.path.join(self.files, file.name)
            os.chmod(os.path.dirname(place), 0o755)
            os.unlink(place)
        about, size, cost = self.about, sum(file.size for file in dropped), cost_of(dropped)
        self.describe({**about, "bytes": about["bytes"] - size, "cost": about["cost"] - cost})
        return size

    def remove(self) -> None:
        with contextlib.suppress(OSError):
            os.unlink(os.path.join(self.folder, "listing.json"))
        remove_tree(self.folder)

    def _read(self, name: str, default: Any) -> Any:
        try:
            with open(os.path.join(self.folder, name), encoding="utf-8") as file:
                return json.load(file)
        except (OSError, ValueError):
            return default
