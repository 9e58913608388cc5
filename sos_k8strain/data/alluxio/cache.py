"""What Alluxio caches of a path: loading it, freeing it, and pinning it."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple

from sos_k8strain.data.alluxio.store import AlluxioStore
from sos_k8strain.data.errors import StoreError
from sos_k8strain.runtime.storage.disk import FOLDER
from sos_k8strain.runtime.storage.web import with_retries

if TYPE_CHECKING:
    from sos_k8strain.data.alluxio.rest import Status

_SETTLE_SECONDS = 20.0  # with no change, after which a cache is taken to be full


class CacheUsage(NamedTuple):
    cached: int
    total: int
    is_pinned: bool


class AlluxioCache:
    def __init__(self, store: AlluxioStore, path: str) -> None:
        self._store = store
        self._rest = store.rest
        self._path = path

    def share(self, *, refresh: bool = True) -> CacheUsage:
        files = self._files(refresh=refresh)
        cached = sum(each.file.size * each.cached // 100 for each in files)
        return CacheUsage(cached, sum(each.file.size for each in files), any(each.is_pinned for each in files))

    def load(self) -> CacheUsage:
        """Alluxio caches each block that is read from, so one byte of each is all that has to come here."""
        store, progress = self._store, self._store.work.progress
        files = [each for each in self._files() if each.cached < 100]
        ends = [
            (each.file, min(at + each.block_bytes, each.file.size))
            for each in files
            for at in range(0, each.file.size, each.block_bytes)
        ]

        def touch(number: int) -> None:
            progress.tick(f"Alluxio to load it: {100 * number // len(ends)}%")
            file, end = ends[number]
            with_retries(lambda: store.touch(store.links("", [file])[0], end))

        with ThreadPoolExecutor(8) as threads:
            list(threads.map(touch, range(len(ends))))
        return self._await("Alluxio to fill its cache", lambda share: share.cached == share.total)

    def free(self) -> tuple[CacheUsage, CacheUsage]:
        """Before, and after."""
        if (before := self.share()).is_pinned:
            raise StoreError("it is pinned", "Unpin it first")
        self._rest.free(self._path)
        return before, self._await("Alluxio to drop its copy", lambda share: not share.cached)

    def pin(self, pinned: bool) -> None:
        self._files()
        self._rest.pin(self._path, pinned)

    def _files(self, *, refresh: bool = True) -> list["Status"]:
        """Alluxio can free and pin only what it has listed."""
        if refresh and not self._rest.status(self._path):
            raise StoreError("there is nothing there", "`%data ls` shows what there is")
        found = (
            self._rest.walk(self._path) if refresh else self._rest.listing(self._path, recursive=True, refresh=False)
        )
        return [each for each in found if each.file.version != FOLDER]

    def _await(self, what: str, is_done: Callable[[CacheUsage], bool]) -> CacheUsage:
        """Workers act, and report, a while after they are told."""
        last, changed_at = None, time.monotonic()
        while not is_done(share := self.share(refresh=False)) and time.monotonic() < changed_at + _SETTLE_SECONDS:
            last, changed_at = share, changed_at if share == last else time.monotonic()
            self._store.work.progress.tick(what)
            time.sleep(0.2)
        return share
