"""Where a run's files go on this machine: its `output_dir`, the Paths that are sent out, and what `%fetch` names."""

import contextlib
import functools
import os
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from sos_k8strain.core import phrases
from sos_k8strain.core.errors import Interrupted, PoolError, RunLost, TransferError
from sos_k8strain.session.base.call import Call
from sos_k8strain.session.datasets.stored_output import StoredOutput
from sos_k8strain.session.pool.pool import Pool
from sos_k8strain.session.transfer.output_place import OUTPUT_FOLDER, OutputPlace
from sos_k8strain.session.transfer.retrieval import Retriever, StillWritten, TooLarge
from sos_k8strain.session.transfer.scanning import PATH_LIMIT, SIZE_LIMIT
from sos_k8strain.session.transfer.syncing import Syncer

_AFTER_INTERRUPT_LIMIT = 16 << 20  # an interrupt has to return soon


class Downloads:
    def __init__(self, run: str, pool: Pool, cwd: Path, place: OutputPlace) -> None:
        self.place = place
        self._run = run
        self.output = place.local
        self.lead_pods = {pool.labels[0]}  # those whose output_dir is copied back
        self._pending: set[str] = set()  # pods whose output_dir may differ from what is here
        self._ever_written: set[str] = set()
        self._fetched = cwd / OUTPUT_FOLDER / f"{run}-fetched"
        self._cwd = cwd
        self._pool = pool
        self._retriever = Retriever(pool)
        self._syncer = Syncer(run, pool, place, self._retriever) if place.is_synced else None
        self._stored: StoredOutput | None = None
        self._given_up: set[str] = set()
        self._reported: set[str] = set()
        self._has_blocked_removal = False

    def store_in(self, stored: StoredOutput, folder: str | None = None) -> None:
        """`folder` is where a run that has started already has its output_dir."""
        self._stored = stored
        self.place = OutputPlace(self.output, stored.attach(self._pool, folder), keeps_log=True, claim=stored.output)

    def restore(self, call: Call) -> None:
        if self._stored:
            self._stored.restore(self._run, call)
        if self._syncer and self._syncer.restore(call):
            self._reported.update(self._pool.labels)  # that they hold files needs no note

    def begin_cell(self) -> None:
        if self._syncer:
            self._syncer.begin_cell()

    def while_running(self, call: Call) -> None:
        if self._syncer:
            self._syncer.poll(call)
        if self._stored:
            self._stored.poll(call)

    def notice(self, pod: str, has_output: bool) -> None:
        """Ranks of that pod have been at work."""
        if has_output or pod in self._ever_written:
            self._pending.add(pod)
            self._ever_written.add(pod)

    def download_output(self, call: Call) -> None:
        """After a cell. A failure is only reported: the cell's own result stands."""
        if self._syncer:
            self._syncer.download_logs(call)
        limit = _AFTER_INTERRUPT_LIMIT if call.interrupted else None if self._syncer else SIZE_LIMIT
        if problem := self._pull_outputs(limit, call):
            advice = "It is copied when the run ends, or by `%fetch k8strain.output_dir`."
            call.screen.note(f"output_dir is not all {self._goal} yet: {problem}. {advice}")
        self._report_other_pods(call)

    def download_remaining(self, call: Call) -> bool:
        """From the pods that are left, before they are let go. False if they should stay, for their files."""
        pool, problem = self._pool, ""
        if self._syncer:
            self._pending |= {pool.labels[0]} - pool.lost.keys()
            self._syncer.download_logs(call)
        self._give_up_lost_pods(call)
        with contextlib.suppress(RunLost):
            problem = self._pull_outputs(None, call, tolerated=(StillWritten,))
        self._give_up_lost_pods(call)
        self._report_other_pods(call)
        if problem:
            advice = f"Its pod stays until it is idle, and `%wait {self._run}` tries again."
            call.screen.note(f"output_dir is not all {self._goal}: {problem}. {advice}")
        return not problem

    def _give_up_lost_pods(self, call: Call) -> None:
        if missed := (self._pending & self.lead_pods & self._pool.lost.keys()) - self._given_up:
            self._given_up |= missed
            call.screen.note(
                f"{phrases.listing(sorted(missed))} has gone, with all of output_dir that had not been copied back. "
                "With %output=pvc://CLAIM/folder, files do not depend on a pod."
            )

    def _report_other_pods(self, call: Call) -> None:
        if others := sorted(self._pending - self.lead_pods - self._reported - self._pool.lost.keys()):
            self._reported.update(others)
            call.screen.note(
                f"Only the lead's output_dir is copied back. For what {phrases.listing(others)} wrote there, "
                "use `%fetch k8strain.output_dir --rank N` while the run lasts."
            )

    def download_before_removal(self, call: Call, *, ranks_have_ended: bool) -> None:
        """Before output_dir is removed. The first failure raises, so that the files are not lost with it."""
        if self._syncer and ranks_have_ended:
            self._syncer.download_logs(call)
        problem = self._pull_outputs(None, call, tolerated=() if ranks_have_ended else (StillWritten,))
        self._report_other_pods(call)
        if problem and self._has_blocked_removal:
            call.screen.note(f"Some of the last run's output_dir is dropped: {problem}.")
            self._given_up |= self._pending
        elif problem:
            self._has_blocked_removal = True
            raise TransferError(
                f"The run's output_dir is not all {self._goal}: {problem}. So its pods are kept, and nothing has "
                "replaced it. Try again, or %fetch what you need. If the copy fails again, the rest is dropped."
            )

    def localise(self, pod: str, paths: Mapping[str, str], what: str, call: Call, gone: str | None) -> dict[str, str]:
        """Where each path of a value lies here. A path to nothing is left out, and so stays as it is."""
        remote = {literal: _normal(path) for literal, path in paths.items()}
        output = PurePosixPath(self._pool.folders[pod].output)
        local = {literal: self._original(pod, path) for literal, path in remote.items()}
        in_output = [literal for literal, path in remote.items() if path.is_relative_to(output)]
        if not gone or not (pod in self._pending or self.place.claim):
            local |= {literal: self._place_for(pod, remote[literal]) for literal in in_output}
        due = [literal for literal, place in local.items() if place is None]
        if due and gone:
            advice = (
                f"It is in {self.place.claim}"
                if self.place.claim and due[0] in in_output
                else "Save files in k8strain.output_dir"
            )
            raise TransferError(f"{gone}, and {paths[due[0]]} was not copied back. {advice}")
        if len(due) > PATH_LIMIT:
            raise TransferError(f"it holds over {PATH_LIMIT} paths. Send their folder, and list it here")
        try:
            if in_output and not gone:  # anew, because a thread may have written since the cell ended
                self.fetch(pod, os.path.commonpath([remote[each] for each in in_output]), what, call, SIZE_LIMIT)
            local |= {literal: self.fetch(pod, paths[literal], what, call, SIZE_LIMIT) for literal in due}
        except TooLarge as error:
            advice = "Copy it with %fetch in a K8sTrain cell first, or send the path as a string"
            raise TransferError(f"a path in it cannot bring its content: {error}. {advice}") from None
        if output in remote.values():
            with contextlib.suppress(OSError):
                self._place_for(pod, output).mkdir(parents=True, exist_ok=True)  # even if nothing was written
        if absent := next((literal for literal in due if local[literal] is None), None):
            call.screen.note(f"{what}: there is nothing at {absent} in {pod}, so that path arrives unchanged.")
        return {literal: str(place) for literal, place in local.items() if place}

    def fetch(self, pod: str, remote: str, what: str, call: Call, limit: int | None = None) -> Path | None:
        """The local copy, or None if nothing is there."""
        path, output = _normal(remote), PurePosixPath(self._pool.folders[pod].output)
        if known := self._original(pod, path):
            return known if known.exists() else None
        local = self._place_for(pod, path)
        mirror = path.is_relative_to(output) and pod in self.lead_pods
        pull = functools.partial(self._retriever.pull, pod, path, local, limit, call, mirror=mirror)
        try:
            sizes = pull()
        except StillWritten:
            sizes = pull()  # which also brings the new folders that were held back
        if sizes:
            origin = "" if pod == self._pool.labels[0] and mirror else f" from {pod}"
            call.screen.note(f"{what}: copied {phrases.files(sizes)}{origin} to {shown(local)}")
        if path == output:
            self._pending.discard(pod)
        return None if sizes is None else local

    def _pull_outputs(self, limit: int | None, call: Call, tolerated: tuple[type[Exception], ...] = ()) -> str:
        """Returns what went wrong, if anything."""
        problem = ""
        if self._stored:
            try:
                with call.cleaning_up():
                    return self._stored.flush(call, briefly=limit == _AFTER_INTERRUPT_LIMIT)
            except (PoolError, Interrupted) as error:
                return _as_a_clause(error)
        for pod in sorted((self._pending & self.lead_pods) - self._given_up):
            try:
                with call.cleaning_up():
                    self.fetch(pod, self._pool.folders[pod].output, "output_dir", call, limit)
            except tolerated:
                continue
            except (TransferError, PoolError, Interrupted) as error:
                problem = _as_a_clause(error)
        return problem

    @property
    def _goal(self) -> str:
        return f"in {self._stored.output}" if self._stored else "copied back"

    def _original(self, pod: str, path: PurePosixPath) -> Path | None:
        for copy in self._pool.copies.values():
            if copy.source and path.is_relative_to(folder := f"{copy.folders[pod]}/{copy.source.name}"):
                return copy.source / path.relative_to(folder)
        is_shared = self._pool.group.shares_files and not path.is_relative_to(self._pool.folders[pod].root)
        return Path(path) if is_shared else None

    def _place_for(self, pod: str, path: PurePosixPath) -> Path:
        folders = self._pool.folders[pod]
        # A later lead must not overwrite the first one's.
        if path.is_relative_to(folders.output) and (self.place.in_pod or pod == self._pool.labels[0]):
            return self.output / path.relative_to(folders.output)
        bases = (folders.workspace + str(self._cwd), os.path.dirname(folders.output), folders.workspace, "/")
        return self._fetched / pod / path.relative_to(next(filter(path.is_relative_to, bases)))


def shown(path: Path) -> str:
    return str(path.relative_to(os.getcwd()) if path.is_relative_to(os.getcwd()) else path)


def _as_a_clause(error: Exception) -> str:
    return "the copy was interrupted" if isinstance(error, Interrupted) else str(error).rstrip(".")


def _normal(remote: str) -> PurePosixPath:
    """With no `..`, which could lead out of the folder that it is copied to."""
    return PurePosixPath(os.path.normpath("/" + remote.lstrip("/")))
