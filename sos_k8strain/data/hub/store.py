"""A repository of the Hugging Face hub. Only this machine asks the hub, so the user's token goes nowhere else."""

import functools
import importlib.util
import logging
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from sos_k8strain.core import phrases
from sos_k8strain.core.dataset import Mount
from sos_k8strain.data.errors import StoreError
from sos_k8strain.data.hub.download import download
from sos_k8strain.data.hub.duplicates import duplicates_among
from sos_k8strain.data.hub.failures import hub_errors
from sos_k8strain.data.stores.store import Store, folder_named, joined
from sos_k8strain.data.work import Work
from sos_k8strain.runtime.protocol.commands import Repository
from sos_k8strain.runtime.storage import disk
from sos_k8strain.runtime.storage.disk import FOLDER
from sos_k8strain.runtime.storage.downloading import File

if TYPE_CHECKING:
    from sos_k8strain.data.hub.commits import Commit

_OPEN_FILES = ("README", "LICENSE", ".gitattributes")  # which anyone may read, even in a gated repository
_ANSWER_SECONDS = 60.0


class HubStore(Store):
    checks_versions = True  # it stays at the commit that it found first
    has_latency = False

    def __init__(self, mount: Mount, work: Work, to_write: bool) -> None:
        super().__init__(mount, work, to_write)
        if to_write:
            raise self.read_only_error
        if not importlib.util.find_spec("huggingface_hub"):
            raise StoreError("the notebook's Python has no huggingface_hub", "Run `pip install huggingface_hub` there")
        from sos_k8strain.data.hub import commits

        # Its warnings would show in the cell, as if a rank had printed them.
        logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
        assert mount.location.repository
        self._name = mount.location.repository
        self._commit: Commit = commits.find_commit(self._name, work.progress)
        self._snapshot = commits.folder_of(self._name) / "snapshots" / self._commit.hash
        self._remember = functools.partial(commits.remember, self._name, self._commit)

    def status(self, path: str) -> File | None:
        if file := self._commit.files.get(path):
            return file._replace(name=posixpath.basename(path))
        return folder_named(path) if not path or self._below(path) else None

    def children(self, path: str) -> Iterable[File]:
        below = self._below(path)
        folders = {name.partition("/")[0] for name in below if "/" in name}
        return [*map(folder_named, folders), *(file for name, file in below.items() if "/" not in name)]

    def walk(self, path: str) -> Iterator[File]:
        left_out = self._left_out(path)
        return (file for name, file in self._below(path).items() if name not in left_out)

    def remark(self, path: str) -> str:
        is_file = path in self._commit.files
        files = [self._commit.files[path]] if is_file else list(self.walk(path))
        if missing := self._missing("" if is_file else path, files):
            self._require_access(max(missing, key=lambda file: (not file.name.startswith(_OPEN_FILES), file.size)))
        amount = phrases.files([file.size for file in files])
        return f" Commit {self._commit.hash[:7]} has {amount}. {self._omission(path)}".rstrip()

    def prepare(self, base: str, files: Sequence[File]) -> None:
        if missing := self._missing(base, files):
            download(self._name, self._snapshot, missing, self.work.progress)
            if still := self._missing(base, files):
                raise StoreError(f"{self._snapshot / still[0].name} is not the file that the hub lists", "Delete it")
            amount = phrases.files([file.size for file in missing])
            self.work.progress.notes.append(f"Downloaded {self._name} ({amount}) to huggingface_hub's cache.")
        self._remember()

    def read(self, base: str, file: File) -> Iterator[bytes]:
        path = self.local_path(base + file.name)
        if not (found := disk.status(path)) or found.size != file.size:
            raise StoreError(f"{path} has changed or gone since it was downloaded", "Try again")
        return disk.read(path, found)

    def local_path(self, path: str) -> str:
        return str(self._snapshot / path)

    def repository(self, folder: str) -> Repository:
        (kind, name, revision), is_file = self._name, self.root in self._commit.files
        return Repository(
            kind=kind,
            name=name,
            revision=revision,
            commit=self._commit.hash,
            about=self._commit.about,
            folder=folder,
            place=posixpath.dirname(self.root) if is_file else self.root,
            is_whole=not self.root,
            left_out=[] if self.root else sorted(self._left_out("")),
        )

    def _require_access(self, file: File) -> None:
        from huggingface_hub import get_hf_file_metadata, hf_hub_url

        with hub_errors(self._name):
            url = hf_hub_url(self._name.name, file.name, repo_type=self._name.kind, revision=self._commit.hash)
            get_hf_file_metadata(url, timeout=_ANSWER_SECONDS)

    def _below(self, path: str) -> dict[str, File]:
        """By their names from there."""
        start = f"{path}/".lstrip("/")
        found = ((name[len(start) :], file) for name, file in self._commit.files.items() if name.startswith(start))
        return {name: file._replace(name=name) for name, file in found}

    def _left_out(self, path: str) -> set[str]:
        return duplicates_among(self._below(path)) if self._name.kind == "model" else set()

    def _omission(self, path: str) -> str:
        if not (names := sorted(self._left_out(path))):
            return ""
        example = self._name.uri_of(joined(path, names[0]))
        return (
            f"Left out, as other formats of its weights: {phrases.listing(names, most=5)}. "
            f"To have one, name it, as in {example}"
        )

    def _missing(self, base: str, files: Sequence[File]) -> list[File]:
        """Named from the repository's top."""

        def is_here(file: File) -> bool:
            found = disk.status(self.local_path(file.name))
            return bool(found and found.version != FOLDER and found.size == file.size)

        return [file for each in files if not is_here(file := each._replace(name=joined(base.rstrip("/"), each.name)))]
