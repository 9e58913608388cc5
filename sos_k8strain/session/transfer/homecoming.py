"""Where a run's files go on this machine: its `output_dir`, the Paths that are sent out, and what `%fetch` names."""

import os
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from sos_k8strain.model import phrases
from sos_k8strain.model.errors import Interrupted, PoolError, TransferError
from sos_k8strain.session.call import Call
from sos_k8strain.session.pool import Pool
from sos_k8strain.session.transfer.retrieval import Retriever, TooMuch
from sos_k8strain.session.transfer.survey import PATH_LIMIT, SIZE_LIMIT

HOME_FOLDER = "k8strain-output"
_AFTER_INTERRUPT_LIMIT = 16 << 20  # an interrupt has to return soon


class Homecoming:
    def __init__(self, run: str, pool: Pool, cwd: Path) -> None:
        self.output = cwd / HOME_FOLDER / run
        self.lead_pods = {pool.labels[0]}  # those whose output_dir comes home
        self.pending: set[str] = set()  # pods whose output_dir may hold what is not here
        self._fetched = cwd / HOME_FOLDER / f"{run}-fetched"
        self._cwd = cwd
        self._pool = pool
        self._retriever = Retriever(pool)
        self._told: set[str] = set()

    def bring_output(self, call: Call, *, last_chance: bool) -> None:
        """A failure here is only told: the cell's own result stands."""
        limit = None if last_chance else _AFTER_INTERRUPT_LIMIT if call.interrupted else SIZE_LIMIT
        for pod in sorted(self.pending & self.lead_pods):
            try:
                with call.tidying():
                    sizes = self._retriever.pull(pod, self._pool.folders[pod].output, self.output, limit, call)
            except (TransferError, PoolError, Interrupted) as error:
                advice = "" if last_chance else " It is copied when the run ends, or by `%fetch k8strain.output_dir`."
                reason = "the copy was interrupted" if isinstance(error, Interrupted) else str(error).rstrip(".")
                call.screen.note(f"output_dir is not copied home: {reason}.{advice}")
                continue
            self.pending.discard(pod)
            if sizes:
                call.screen.note(f"output_dir: copied {phrases.files(sizes)} to {shown(self.output)}")
        if others := sorted(self.pending - self.lead_pods - self._told):
            self._told.update(others)
            call.screen.note(
                f"Only the lead's output_dir is copied home. For what {phrases.listing(others)} wrote there, "
                "use `%fetch k8strain.output_dir --rank N` while the run lasts."
            )

    def localise(self, pod: str, paths: Mapping[str, str], what: str, call: Call, gone: str | None) -> dict[str, str]:
        """Where each path of a value lies here. A path to nothing is left out, and so stays as it is."""
        local = {literal: self._known_place(pod, remote) for literal, remote in paths.items()}
        due = [literal for literal, place in local.items() if place is None]
        if due and gone:
            raise TransferError(
                f"the run is gone ({gone}), and {paths[due[0]]} was not copied home. Save files in k8strain.output_dir"
            )
        if len(due) > PATH_LIMIT:
            raise TransferError(f"it holds over {PATH_LIMIT} paths. Send their folder, and list it here")
        for literal in due:
            try:
                local[literal] = self.fetch(pod, paths[literal], what, call, SIZE_LIMIT)
            except TooMuch as error:
                advice = "Copy it with %fetch in a K8sTrain cell first, or send it as a string"
                raise TransferError(f"{literal} is too large to go with it: {error}. {advice}") from None
            if local[literal] is None:
                call.screen.note(f"{what}: there is nothing at {literal} in {pod}, so that path arrives unchanged.")
        return {literal: str(place) for literal, place in local.items() if place}

    def fetch(self, pod: str, remote: str, what: str, call: Call, limit: int | None = None) -> Path | None:
        """The local copy, or None if nothing is there."""
        path = _normal(remote)
        if known := self._original(pod, path):
            return known if known.exists() else None
        local = self._place_for(pod, path)
        sizes = self._retriever.pull(pod, str(path), local, limit, call)
        if sizes:
            call.screen.note(f"{what}: copied {phrases.files(sizes)} from {pod} to {shown(local)}")
        if local == self.output:
            self.pending.discard(pod)
        return None if sizes is None else local

    def _known_place(self, pod: str, remote: str) -> Path | None:
        """Where a path's content is here already."""
        path = _normal(remote)
        is_home = path.is_relative_to(self._pool.folders[pod].output) and pod in self.lead_pods - self.pending
        return self._place_for(pod, path) if is_home else self._original(pod, path)

    def _original(self, pod: str, path: PurePosixPath) -> Path | None:
        for copy in self._pool.copies.values():
            if copy.source and path.is_relative_to(folder := f"{copy.folders[pod]}/{copy.source.name}"):
                return copy.source / path.relative_to(folder)
        is_shared = self._pool.group.shares_files and not path.is_relative_to(self._pool.folders[pod].root)
        return Path(path) if is_shared else None

    def _place_for(self, pod: str, path: PurePosixPath) -> Path:
        folders = self._pool.folders[pod]
        if path.is_relative_to(folders.output) and pod in self.lead_pods:
            return self.output / path.relative_to(folders.output)
        bases = (folders.workspace + str(self._cwd), os.path.dirname(folders.output), folders.workspace, "/")
        return self._fetched / pod / path.relative_to(next(filter(path.is_relative_to, bases)))


def shown(path: Path) -> str:
    return str(path.relative_to(os.getcwd()) if path.is_relative_to(os.getcwd()) else path)


def _normal(remote: str) -> PurePosixPath:
    """With no `..`, which could lead out of the folder that it is copied to."""
    return PurePosixPath(os.path.normpath("/" + remote.lstrip("/")))
