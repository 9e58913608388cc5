"""A file or a folder in a store, and the listing of what it holds."""

import functools
import hashlib
from dataclasses import dataclass

from sos_k8strain.core import phrases
from sos_k8strain.core.dataset import Location, Mount
from sos_k8strain.core.spec import FILE_LIMIT
from sos_k8strain.data.errors import StoreError
from sos_k8strain.data.stores.store import Store, joined, with_parents
from sos_k8strain.runtime.storage.disk import FOLDER
from sos_k8strain.runtime.storage.downloading import File
from sos_k8strain.runtime.storage.sinks import PARTIAL_SUFFIX


@dataclass(frozen=True)
class Listing:
    base: str  # what comes before each name, in the store
    files: list[File]  # in the order of their names
    is_file: bool = False

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(ascii([file[:3] for file in self.files]).encode()).hexdigest()[:16]

    @functools.cached_property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    def __str__(self) -> str:
        return phrases.files([file.size for file in self.files])


@dataclass(frozen=True)
class StorePath:
    store: Store
    below: str = ""  # its path from the mount

    @property
    def path(self) -> str:
        return joined(self.store.root, self.below)

    @property
    def location(self) -> Location:
        return self.store.mount.location.below(self.below)

    def __str__(self) -> str:
        return name_of(self.store.mount, self.below)

    def status(self) -> File | None:
        return self.store.status(self.path)

    def existing(self) -> File:
        if found := self.status():
            return found
        raise StoreError(self.absence, "Check the path")

    @property
    def absence(self) -> str:
        return (
            f"there is nothing at {self.location}" if self.store.has_folders else f"the prefix {self.location} is empty"
        )

    def listing(self, found: File | None = None) -> Listing:
        """A single file is listed as if it were alone in a folder."""
        found, progress = found or self.existing(), self.store.work.progress
        if found.version != FOLDER:
            return Listing(f"{self.path.rpartition('/')[0]}/".lstrip("/"), [_checked(found)], is_file=True)
        files: list[File] = []
        for file in self.store.walk(self.path):
            if not len(files) % 500:
                progress.tick(f"the list of {self}" + f": {len(files):,} files so far" * bool(files))
            if len(files) == FILE_LIMIT:
                advice = "Name a part of it, pack its files into shards, or use a claim or --cache fluid"
                raise StoreError(f"it holds over {FILE_LIMIT:,} files", advice)
            if not file.name.endswith(PARTIAL_SUFFIX):
                files.append(_checked(file))
        return Listing(f"{self.path}/".lstrip("/"), sorted(files))


def name_of(mount: Mount, below: str) -> str:
    """As a command would name that path."""
    return joined(mount.name, below) if mount.name else str(mount.location.below(below))


def escapes_folder(name: str) -> bool:
    """Whether a file of that name might lie elsewhere than below its folder."""
    return not {"", ".", ".."}.isdisjoint(name.split("/"))


def require_a_tree(files: list[File]) -> None:
    """An object store allows what no disk does."""
    folders = with_parents({file.name.rpartition("/")[0] for file in files})
    if both := next((file.name for file in files if file.name in folders), None):
        raise StoreError(f"{both} is both a file and a folder there", "Rename one of them")


def _checked(file: File) -> File:
    if "\0" in file.name or escapes_folder(file.name):
        raise StoreError(f"the key {file.name!r} would lead out of its folder", "Rename it, or mount another prefix")
    return file
