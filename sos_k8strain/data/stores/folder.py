"""A folder of this machine."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from sos_k8strain.data.errors import StoreError
from sos_k8strain.data.stores.store import Store
from sos_k8strain.runtime.storage import disk
from sos_k8strain.runtime.storage.downloading import File


class FolderStore(Store):
    checks_versions = True
    has_latency = False

    def status(self, path: str) -> File | None:
        return disk.status(f"/{path}")

    def children(self, path: str) -> Iterable[File]:
        return disk.children(f"/{path}")

    def walk(self, path: str) -> Iterator[File]:
        refuse_home(path)
        return disk.walk(f"/{path}")

    def read(self, base: str, file: File) -> Iterator[bytes]:
        return disk.read(f"/{base}{file.name}", file)

    def local_path(self, path: str) -> str:
        return f"/{path}"

    def write(self, path: str, size: int, chunks: Iterable[bytes]) -> None:
        disk.write(f"/{path}", size, chunks)

    def write_program(self, path: str, size: int, chunks: Iterable[bytes]) -> None:
        disk.write(f"/{path}", size, chunks, is_executable=True)

    def make_folder(self, path: str) -> None:
        os.makedirs(f"/{path}", exist_ok=True)

    def remove(self, path: str, names: Sequence[str], *, keep_root: bool) -> None:
        disk.remove(f"/{path}", names, keep_root=keep_root)


def refuse_home(path: str) -> None:
    if Path.home().resolve().is_relative_to(Path("/", path).resolve()):
        raise StoreError("it is, or holds, your home folder", "Name the dataset's own folder")
