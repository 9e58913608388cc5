"""Decides what each cell means for the pool and the run."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path

from sos_k8strain.backends import load_backend
from sos_k8strain.backends.contract import PodGroup
from sos_k8strain.cell.help import help_text
from sos_k8strain.cell.parser import Cell, parse_cell
from sos_k8strain.frameworks.layout import Host, lay_out
from sos_k8strain.model import phrases
from sos_k8strain.model.errors import CellError, PoolError, RunLost, TransferError
from sos_k8strain.model.names import unique_name
from sos_k8strain.model.screen import NoScreen
from sos_k8strain.model.spec import RunSpec
from sos_k8strain.session import reports
from sos_k8strain.session.call import Call
from sos_k8strain.session.inputs import Delivery, Input, Inputs
from sos_k8strain.session.pool import Pool
from sos_k8strain.session.project import Project
from sos_k8strain.session.run import Run
from sos_k8strain.session.startup import start_pool

_FIRST_FILE = "cell-1.py"
_SCRIPT_EXIT_SECONDS = 15.0  # for exit handlers, such as an experiment tracker's upload


class Session:
    """Methods raise K8sTrainError for the user. Only `close` may be called from another thread."""

    def __init__(self) -> None:
        self._inputs = Inputs()
        self._pool: Pool | None = None
        self._next_pool: Pool | None = None  # starts beside the current one, which a failed start leaves alone
        self._run: Run | None = None
        self._starting_line: str | None = None  # of the run's header; None if it had none
        self._any_cell_starts = True
        self._code_being_kept: list[Future[None]] = []

    def execute(self, text: str, call: Call, script: Path | None = None) -> None:
        """A `script` is a run of one cell, with its own folder for configuration and imports."""
        cell = parse_cell(text, script.name if script else "cell")
        self._notice_losses(call)
        if cell.command not in (None, "manifest"):
            _refuse_mistakes(cell, [])
            call.screen.write("stdout", self._command(cell, call) + "\n")
        elif cell.command or cell.starts_run or self._any_cell_starts:
            self._start(cell, call, script)
        else:
            self._continue(cell, call)

    def accept(self, name: str, value: Input) -> None:
        """Keeps an input, and starts no pods."""
        self._inputs.accept(name, value)

    def value(self, name: str, call: Call) -> bytes:
        if waiting := self._inputs.newer_than(self._run.bound if self._run else {}).get(name):
            if waiting.data is None:
                raise TransferError("its last %get failed")
            return waiting.data
        if self._run is None:
            raise TransferError("no K8sTrain cell has run yet")
        return self._run.value(name, call)

    def close(self) -> None:
        for pool in (self._pool, self._next_pool):
            if pool:
                pool.close(NoScreen())

    def _command(self, cell: Cell, call: Call) -> str:
        if cell.command == "help":
            return help_text(cell.argument)
        if cell.command == "status":
            return reports.status(self._run, self._pool, self._inputs.names)
        if self._pool is None:
            return "No pods are held."
        pods = phrases.count(len(self._pool.labels), "pod")
        return f"Released {pods}." if self._release(call, "%release removed its pods", wanted=True) else "Run ended."

    def _start(self, cell: Cell, call: Call, script: Path | None) -> None:
        project = Project(script.parent if script else _working_folder())
        problems: list[str] = []
        spec = project.spec(cell.header, problems)
        _refuse_mistakes(cell, problems)
        if not (cell.command or cell.has_code or cell.header.assignments):
            return
        if script:
            spec = dataclasses.replace(spec, stay_warm=False)
        backend = load_backend(spec.backend)
        name, pool_name = unique_name(spec.name), unique_name("k8strain")
        if cell.command:
            manifests = backend.manifests(spec, pool_name, name, {_FIRST_FILE: cell.code})
            call.screen.write("stdout", reports.as_yaml(manifests))
            return

        pool, hosts, delivery = self._ready_pool(backend.locate(spec, pool_name), spec, name, cell, call)
        run = self._run = Run(name, spec, pool, lay_out(spec, name, hosts))
        self._starting_line = cell.starting_line
        self._any_cell_starts = False
        call.screen.note(" ".join([f"{reports.headline(run)}.", *backend.caveats(spec)]))
        folders = (str(_working_folder()), str(project.folder)) if pool.group.shares_files else (None, None)
        with self._tending(run, call):
            run.start(call, delivery.copies, *folders)
            try:
                run.execute(call, delivery, script.name if script else _FIRST_FILE, cell.code)
            finally:
                if script and not (call.interrupted or pool.lost or pool.abandoned):
                    run.finish(call, _SCRIPT_EXIT_SECONDS)

    def _ready_pool(
        self, group: PodGroup, spec: RunSpec, run: str, cell: Cell, call: Call
    ) -> tuple[Pool, dict[str, Host], Delivery]:
        """Does all that can be refused, and only then gives up the current run."""

        def furnish(pool: Pool, hosts: dict[str, Host]) -> tuple[Pool, dict[str, Host], Delivery]:
            delivery = self._inputs.deliver({}, pool, call)
            keep = functools.partial(pool.group.keep_code, run, _FIRST_FILE, cell.code)
            pool.request(call, "the cluster to store the run's code", keep)
            return pool, hosts, delivery

        if self._pool and self._pool.group.shape == group.shape:
            try:
                return furnish(self._pool, self._pool.prepare(call, spec.idle))
            except RunLost:
                self._notice_losses(call)
        pool = self._next_pool = Pool(group, spec.pods)
        try:
            start_pool(pool, call, self._pool, lambda: self._release(call, "its pods made room for a new run's"))
            hosts = pool.prepare(call, spec.idle)
            # Before inputs are copied, which can take longer than the pods' start-up deadline.
            pool.request(call, "the cluster to keep the pods", group.confirm)
            furnished = furnish(pool, hosts)
        except BaseException as error:
            self._next_pool = None
            _close(pool, call)
            if isinstance(error, RunLost):
                raise PoolError(f"The run did not start: {error}. Mend that, and run the cell again.") from None
            raise
        self._release(call, "a new run replaced it")
        self._pool, self._next_pool = pool, None
        return furnished

    def _continue(self, cell: Cell, call: Call) -> None:
        # After a mistake, which may be a misspelt role, this advice could be wrong.
        misplaced = [
            f"{each.where}: %{each.setting.name} applies when a run starts, and this cell continues one. "
            "Remove it, or add %framework= or %worker= to start a new run."
            for each in (() if cell.header.problems else cell.header.assignments)
        ]
        _refuse_mistakes(cell, misplaced)
        if not cell.has_code:
            return
        run = self._run
        assert run is not None
        if run.ended:
            raise self._explain_loss(run)
        with self._tending(run, call):
            if state := run.state():
                call.screen.note(state)
            delivery = self._inputs.deliver(run.bound, run.pool, call)
            file = f"cell-{run.cells + 1}.py"
            self._keep_code_meanwhile(run, file, cell.code, call)
            run.execute(call, delivery, file, cell.code)

    def _keep_code_meanwhile(self, run: Run, file: str, code: str, call: Call) -> None:
        """A continued cell does not wait for the API server, so a failure is told by the cell after it."""
        finished = [future for future in self._code_being_kept if future.done()]
        if error := next(filter(None, (future.exception() for future in finished)), None):
            call.screen.note(f"An earlier cell ran, but its code is not stored with the run. {error}")
        self._code_being_kept = [future for future in self._code_being_kept if future not in finished]
        self._code_being_kept.append(run.pool.submit(functools.partial(run.pool.group.keep_code, run.name, file, code)))

    @contextlib.contextmanager
    def _tending(self, run: Run, call: Call) -> Iterator[None]:
        """Whatever a cell does, this leaves the run and the pool in a state that the next cell can rely on."""
        try:
            yield
        except RunLost as cause:
            self._release(call, str(cause))
            raise self._explain_loss(run) from None
        finally:
            if run.cells == 0:
                run.ended = run.ended or "its first cell never began"
            if run.pool.abandoned:
                self._release(call, "it was given up when its pods did not respond")
            elif not run.spec.stay_warm:
                self._release(call, "%cleanPolicy released its pods", wanted=True)

    def _notice_losses(self, call: Call) -> None:
        if self._pool:
            self._pool.catch_up()
            if self._pool.lost:
                self._release(call, self._pool.loss())
        run = self._run
        if run and not run.ended and not run.survivors:
            run.ended = f"none of its ranks is left ({run.ranks[0].label}: {run.dead[0].summary})"

    def _explain_loss(self, run: Run) -> RunLost:
        if self._starting_line is None:
            self._any_cell_starts = True
            remedy = "The next cell starts a new run: run this notebook's K8sTrain cells again, from the first."
        else:
            remedy = f"Run the cell with `{self._starting_line}` again, and then the cells that follow it."
        return RunLost(f"The run {run.name} is gone, with its variables: {run.ended}. {remedy}")

    def _release(self, call: Call, reason: str, *, wanted: bool = False) -> bool:
        pool, self._pool = self._pool, None
        if self._run and pool is self._run.pool:
            self._run.ended = self._run.ended or reason
            self._any_cell_starts |= wanted and self._starting_line is None
        return pool is None or _close(pool, call)


def _close(pool: Pool, call: Call) -> bool:
    if trouble := pool.close(call.screen):
        call.screen.note(f"Any pods that are left will end by themselves once idle. {trouble}")
    return not trouble


def _refuse_mistakes(cell: Cell, more_problems: list[str]) -> None:
    if refusal := cell.refusal(more_problems):
        raise refusal


def _working_folder() -> Path:
    try:
        return Path(os.getcwd())
    except OSError:
        raise CellError("The notebook's folder has been removed. Save it elsewhere, and restart the kernel.") from None
