"""Gives ranks the datasets that a cell uses."""

import contextlib
from collections.abc import Collection
from pathlib import Path

from sos_k8strain.cell.names import uses_of
from sos_k8strain.core.dataset import Mount
from sos_k8strain.core.errors import DataError
from sos_k8strain.core.spec import RunSpec
from sos_k8strain.data.errors import StoreError, explaining
from sos_k8strain.data.store_path import Listing, StorePath
from sos_k8strain.data.stores.folder import refuse_home
from sos_k8strain.data.stores.volume import volume_of
from sos_k8strain.runtime.codec.variables import pack
from sos_k8strain.runtime.protocol.commands import Bind
from sos_k8strain.runtime.protocol.storage import CheckVolume
from sos_k8strain.runtime.storage.disk import FOLDER
from sos_k8strain.session.datasets.bindings import Bindings, BoundMount
from sos_k8strain.session.datasets.caches import Cache
from sos_k8strain.session.datasets.loading import CacheLoader, describe_load
from sos_k8strain.session.datasets.store_context import StoreContext
from sos_k8strain.session.pool.pool import Pool


class Supply:
    """For one cell. `scan` needs no pods, so what can be refused is refused before they start."""

    def __init__(
        self, code: str, bindings: Bindings, variables: Collection[str], inputs: Collection[str], stores: StoreContext
    ) -> None:
        self._stores = stores
        self._bindings = bindings
        self._variables = variables
        self._inputs = inputs
        self._mounts = stores.mounts.all()
        self._uses = uses_of(code, {*self._mounts, *bindings.given})
        free = [each for each in self._mounts.values() if self._is_free(each.name)]
        self.used = [mount for mount in free if mount.name in self._uses.taken]
        # An earlier cell's function may read the name, and must not find the source that it had then.
        self._moved = [mount for mount in free if mount not in self.used and bindings.has_moved(mount)]
        self._listed: dict[str, tuple[StorePath, Listing | None]] = {}

    def scan(self, *, shares_files: bool) -> None:
        for name in [name for name in self._uses.taken if name in self._mounts and name in self._inputs]:
            self._stores.call.screen.note(
                f"{name} is what %get brought, and not the mount. Mounting again changes that."
            )
        for mount in self.used:
            self._scan(mount, shares_files)

    def deliver(self, pool: Pool, spec: RunSpec, run: str) -> list[Bind]:
        """Returns the commands that bind the names. The ranks must then be given them."""
        bindings = self._bindings
        new = {mount.name: self._give(mount, pool, spec, run) for mount in self.used}
        gone = [name for name in bindings.given if name not in self._mounts or name in self._inputs]
        for mount in self._moved:
            try:
                self._scan(mount, pool.group.shares_files)
                new[mount.name] = self._give(mount, pool, spec, run)
            except DataError as error:
                self._stores.call.screen.note(f"{error} {mount.name} is unset.")
                gone.append(mount.name)
        commands = [Bind(name=name) for name in gone if self._is_free(name)]
        for name, given in new.items():
            if bindings.given.get(name) != given or name not in self._variables:
                value = bytes(pack(Path(given.folder), pickles=False).data)
                commands.append(Bind(body=value, name=name))
        bindings.given = {name: given for name, given in bindings.given.items() if name not in gone} | new
        bindings.assigned = bindings.assigned - new.keys() | self._uses.assigned
        return commands

    def _is_free(self, name: str) -> bool:
        return name not in self._inputs and not self._bindings.is_the_runs_own(name, self._variables)

    def _scan(self, mount: Mount, shares_files: bool) -> None:
        with _about(mount):
            if not mount.is_volume:
                self._listed[mount.name] = scan(mount, self._stores, in_place=shares_files)
            elif shares_files:
                raise StoreError("only pods can mount it", "Write %backend=kubernetes, or `%data cp` it to a folder")

    def _give(self, mount: Mount, pool: Pool, spec: RunSpec, run: str) -> BoundMount:
        with _about(mount):
            cache = Cache.in_pool(pool, mount, spec.cache_size)
            if not mount.is_volume:
                return BoundMount(copy_of(mount, *self._listed[mount.name], cache, run, self._stores), mount.source)
            volume, path = volume_of(mount, cached=True)
            folder = f"{volume.path}/{path}".rstrip("/")
            (answer,) = cache.ask(
                self._stores.call, CheckVolume(path=folder, volume=volume.path), cache.pods[:1]
            ).values()
            if not answer.is_mounted:
                raise StoreError("this run's pods started without it", "Run the cell that starts the run again")
            if answer.is_empty:
                raise StoreError(f"{mount.location} is empty, or is no folder", "Check the path")
            return BoundMount(folder, mount.source)


def scan(mount: Mount, stores: StoreContext, *, in_place: bool) -> tuple[StorePath, Listing | None]:
    """With no listing, it is a folder of this machine that needs no copy."""
    place = stores.open(mount)
    found = stores.do(str(mount.location), place.existing)
    if in_place and mount.location.scheme == "file" and not mount.cache and found.version == FOLDER:
        refuse_home(place.path)
        is_empty, listing = not any(Path(str(mount.location)).iterdir()), None
    else:
        listing = stores.do(f"the list of {mount.name}", lambda: place.listing(found))
        is_empty = not listing.files
    if is_empty:
        raise StoreError(f"{mount.location} is empty", f"Check the path, or `%data cp` files to {mount.name}")
    return place, listing


def copy_of(
    mount: Mount, place: StorePath, listing: Listing | None, cache: Cache, run: str | None, stores: StoreContext
) -> str:
    if listing is None:
        return str(mount.location)
    loaded = CacheLoader(cache, place, listing, stores).whole(run)
    if loaded.fetched:
        relay_note = " It went through this machine, because pods cannot fetch it themselves."
        was_relayed = loaded.was_relayed and cache.is_in_pods and mount.location.scheme != "file"
        stores.call.screen.note(describe_load(mount.name, listing, loaded, cache) + relay_note * was_relayed)
    return loaded.folder


def _about(mount: Mount) -> contextlib.AbstractContextManager[None]:
    return explaining(f"Cannot use {mount.name} ({mount.location})")
