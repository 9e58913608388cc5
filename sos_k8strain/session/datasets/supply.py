"""Gives ranks the datasets that a cell uses."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from sos_k8strain.cell.names import uses_of
from sos_k8strain.data.fluid import Fluid
from sos_k8strain.data.place import Listing, Place
from sos_k8strain.data.stores.folder import refuse_home
from sos_k8strain.data.stores.volume import volume_of
from sos_k8strain.data.work import StoreError, explaining
from sos_k8strain.model.dataset import Mount
from sos_k8strain.model.errors import ClusterError
from sos_k8strain.model.spec import RunSpec, Volume
from sos_k8strain.runtime.disk import FOLDER
from sos_k8strain.runtime.parcels import pack
from sos_k8strain.runtime.wire import Frame, frame
from sos_k8strain.session.datasets.caches import Cache
from sos_k8strain.session.datasets.desk import Desk
from sos_k8strain.session.datasets.stocking import Stocking, told
from sos_k8strain.session.pool import Pool


@dataclass
class Bindings:
    """What one run's ranks have been given."""

    folders: dict[str, str] = field(default_factory=dict)
    assigned: set[str] = field(default_factory=set)  # names that a cell has set since

    def reclaim(self, name: str) -> None:
        """The next cell that uses it gets the mount."""
        self.folders[name] = ""
        self.assigned.discard(name)

    def is_the_runs_own(self, name: str, variables: Collection[str]) -> bool:
        return name in variables and (name in self.assigned or name not in self.folders)


class Supply:
    """For one cell. `survey` needs no pods, so what can be refused is refused before they start."""

    def __init__(
        self, code: str, bindings: Bindings, variables: Collection[str], inputs: Collection[str], desk: Desk
    ) -> None:
        self._desk = desk
        self._bindings = bindings
        self._variables = variables
        self._mounts = desk.mounts.all()
        self._uses = uses_of(code, {*self._mounts, *bindings.folders})
        self._inputs = inputs
        self._used = [
            self._mounts[name]
            for name in self._uses.taken
            if name in self._mounts and name not in inputs and not bindings.is_the_runs_own(name, variables)
        ]
        self._listed: dict[str, tuple[Place, Listing | None]] = {}

    def survey(self, *, shares_files: bool) -> None:
        for name in [name for name in self._uses.taken if name in self._mounts and name in self._inputs]:
            self._desk.call.screen.note(
                f"{name} is what %get brought, and not the mount. `%data mount` again changes that."
            )
        for mount in self._used:
            with _about(mount):
                if not mount.is_volume:
                    self._listed[mount.name] = survey(mount, self._desk, in_place=shares_files)
                elif shares_files:
                    raise StoreError(
                        "only pods can mount it", "Write %backend=kubernetes, or `%data cp` it to a folder"
                    )

    def deliver(self, pool: Pool, spec: RunSpec, run: str) -> list[Frame]:
        """Returns the commands that bind the names. The ranks must then be given them."""
        folders = {}
        for mount in self._used:
            with _about(mount):
                folders[mount.name] = self._folder_of(mount, pool, spec, run)
        bindings = self._bindings
        commands = []
        for name in [name for name in bindings.folders if name not in self._mounts or name in self._inputs]:
            if name not in self._inputs and not bindings.is_the_runs_own(name, self._variables):
                commands.append(frame("bind", name=name, paths={}, file=None))
            del bindings.folders[name]
        for name, folder in folders.items():
            if bindings.folders.get(name) != folder or name not in self._variables:
                commands.append(
                    frame("bind", bytes(pack(Path(folder), pickles=False).data), name=name, paths={}, file=None)
                )
        bindings.folders |= folders
        bindings.assigned = bindings.assigned - folders.keys() | self._uses.assigned
        return commands

    def with_volumes(self, spec: RunSpec) -> RunSpec:
        """Also those that the cell does not use, if they are known to be there: a later cell could not add one."""
        return with_every_volume(
            spec, [mount for mount in self._mounts.values() if self._is_to_be_attached(mount, spec)]
        )

    def advice_on(self, refusal: str) -> str:
        named = [
            each.name
            for each in self._mounts.values()
            if each.is_volume and f'"{volume_of(each, cached=True)[0].claim}"' in refusal
        ]
        return (
            f" That is the mount {named[0]}, which `%data unmount {named[0]}` takes out of your pods." if named else ""
        )

    def _is_to_be_attached(self, mount: Mount, spec: RunSpec) -> bool:
        if not mount.is_volume or spec.backend == "local":
            return False
        desk, is_used = self._desk, mount in self._used
        if not is_used and mount.site not in (None, desk.site_of(mount).address):
            return False
        if mount.cache != "fluid":
            return True
        fluid = Fluid(mount, desk.work_on(mount))
        if is_used:
            with _about(mount):
                desk.do(f"Fluid to offer {mount.name}", fluid.await_claim)
            return True
        with contextlib.suppress(OSError, ClusterError):
            return (desk.do(f"word of {mount.name}", fluid.status) or {}).get("phase") == "Bound"
        return False

    def _folder_of(self, mount: Mount, pool: Pool, spec: RunSpec, run: str) -> str:
        cache = Cache.in_pool(pool, mount, spec.cache_size)
        if mount.is_volume:
            return self._mounted_folder(mount, cache, spec.volumes)
        return copy_of(mount, *self._listed[mount.name], cache, run, self._desk)

    def _mounted_folder(self, mount: Mount, cache: Cache, volumes: Collection[Volume]) -> str:
        volume, path = volume_of(mount, cached=True)
        if volume not in volumes:
            raise StoreError("this run's pods started without it", "Run the cell that starts the run again")
        folder = f"{volume.path}/{path}".rstrip("/")
        if self._bindings.folders.get(mount.name) != folder:
            (answer,) = cache.ask(self._desk.call, "look", cache.pods[:1], path=folder).values()
            if answer.header["is_empty"]:
                raise StoreError(f"{mount.location} is empty, or is no folder", "Check the path")
        return folder


def with_every_volume(spec: RunSpec, mounts: Iterable[Mount]) -> RunSpec:
    volumes = (volume_of(mount, cached=True)[0] for mount in mounts if mount.is_volume)
    return dataclasses.replace(spec, volumes=(*spec.volumes, *volumes))


def survey(mount: Mount, desk: Desk, *, in_place: bool) -> tuple[Place, Listing | None]:
    """With no listing, it is a folder of this machine that needs no copy."""
    place = desk.open(mount)
    found = desk.do(str(mount.location), place.existing)
    if in_place and mount.location.scheme == "file" and not mount.cache and found.version == FOLDER:
        refuse_home(place.path)
        is_empty, listing = not any(Path(str(mount.location)).iterdir()), None
    else:
        listing = desk.do(f"the list of {mount.name}", lambda: place.listing(found))
        is_empty = not listing.files
    if is_empty:
        raise StoreError(f"{mount.location} is empty", f"Check the path, or `%data cp` files to {mount.name}")
    return place, listing


def copy_of(mount: Mount, place: Place, listing: Listing | None, cache: Cache, run: str | None, desk: Desk) -> str:
    if listing is None:
        return str(mount.location)
    stocked = Stocking(cache, place, listing, desk).whole(run)
    if stocked.fetched:
        detour = " It went through this machine, because pods cannot fetch it themselves."
        is_a_detour = stocked.was_relayed and cache.is_in_pods and mount.location.scheme != "file"
        desk.call.screen.note(told(mount.name, listing, stocked, cache) + detour * is_a_detour)
    return stocked.folder


def _about(mount: Mount) -> contextlib.AbstractContextManager[None]:
    return explaining(f"Cannot use {mount.name} ({mount.location})")
