"""Decides what each cell means for the pool and the run."""

import contextlib
import dataclasses
import functools
import os
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path

from sos_k8strain.backends import load_backend
from sos_k8strain.cell.help import help_text
from sos_k8strain.cell.parser import Cell, parse_cell
from sos_k8strain.frameworks.layout import lay_out
from sos_k8strain.model import phrases
from sos_k8strain.model.errors import CellError, RunLost, TransferError
from sos_k8strain.model.names import unique_name
from sos_k8strain.model.spec import RunSpec
from sos_k8strain.runtime.parcels import Parcel
from sos_k8strain.session import commands, reports
from sos_k8strain.session.call import Call
from sos_k8strain.session.hints import Hints
from sos_k8strain.session.packages import Arguments, Packages
from sos_k8strain.session.pool import Pool
from sos_k8strain.session.pools import Pools
from sos_k8strain.session.preloading import plan_preload
from sos_k8strain.session.project import Project
from sos_k8strain.session.run import Code, Run
from sos_k8strain.session.transfer import outgoing
from sos_k8strain.session.transfer.inputs import Delivery, Inputs
from sos_k8strain.session.transfer.shipping import Shipment

_FIRST_FILE = "cell-1.py"
_SCRIPT_EXIT_SECONDS = 15.0  # for exit handlers, such as an experiment tracker's upload
_HEAD_START_SECONDS = 0.04  # a quick cell ends before the storing of its code competes with it
KEPT_RUNS = 10  # for their logs


class Session:
    """Methods raise K8sTrainError for the user. Only `close` may be called from another thread."""

    def __init__(self) -> None:
        self.inputs = Inputs()
        self._pools = Pools(self._end_run_in)
        self._packages = Packages()
        self._runs: deque[Run] = deque(maxlen=KEPT_RUNS)
        self._former_names: dict[str, str] = {}
        self._starting_line: str | None = None  # of the run's header; None if it had none
        self._any_cell_starts = True
        self._code_being_kept: list[Future[None]] = []

    @property
    def run(self) -> Run | None:
        return self._runs[-1] if self._runs else None

    @property
    def position(self) -> object:
        """Changes when a cell reaches ranks."""
        return self.run and (self.run.name, self.run.cells)

    def execute(self, text: str, call: Call, script: Path | None = None) -> None:
        """A `script` is a run of one cell, with its own folder for configuration and imports."""
        cell = parse_cell(text, script.name if script else "cell")
        self._notice_losses(call)
        if cell.command not in (None, "manifest"):
            _refuse_mistakes(cell, [])
            if answer := self._command(cell, call):
                call.screen.write("stdout", answer + "\n")
        elif cell.command or cell.starts_run or self._any_cell_starts:
            self._start(cell, call, script)
        else:
            self._continue(cell, call)

    def value(self, expression: str, call: Call) -> Parcel:
        if waiting := self.inputs.newer_than(self.run.bound if self.run else {}).get(expression):
            if waiting.parcel is None:
                raise TransferError("its last %get failed")
            return waiting.parcel
        if self.run is None:
            raise TransferError("no K8sTrain cell has run yet")
        self.run.pool.catch_up()
        return outgoing.take(self.run, expression, call)

    def close(self) -> None:
        self._pools.close()

    def _command(self, cell: Cell, call: Call) -> str | None:
        pool = self._pools.current
        if cell.command == "help":
            return help_text(cell.argument)
        if cell.command == "status":
            return reports.status(self.run, pool, self.inputs.names)
        if cell.command == "release":
            if pool is None:
                return "No pods are held."
            seen = self._release_as_asked(call, "%release removed its pods")
            return f"Released {phrases.count(len(pool.labels), 'pod')}." if seen else "Run ended."
        if cell.command == "logs":
            commands.show_logs(cell.argument, list(self._runs), call)
        elif cell.command == "fetch":
            commands.fetch(cell.argument, self.run, call)
        else:
            commands.change_folder(cell.argument)
        return None

    def _start(self, cell: Cell, call: Call, script: Path | None) -> None:
        cwd = _working_folder()
        project = Project(script.parent if script else cwd)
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

        self.inputs.read_as_paths(_named_paths(cell), spec.paths)
        shipment = Shipment()
        shipment.add_synced(spec.sync, cwd)
        shipment.add_imports(cell.code, project.folder, cwd)
        furnish = functools.partial(self._furnish, spec=spec, run=name, cell=cell, shipment=shipment, call=call)
        pool, hosts, (delivery, pip_lines) = self._pools.ready(backend.locate(spec, pool_name), spec, call, furnish)
        self._end_run_in(pool, "a new run replaced it", call)
        if self.run:
            self._former_names |= dict.fromkeys(self.run.names, self.run.name)
            self.run.saved = {}
        self._runs.append(run := Run(name, spec, pool, lay_out(spec, name, hosts), shipment, cwd))
        self._starting_line = cell.starting_line
        self._any_cell_starts = False
        call.screen.note(" ".join([f"{reports.headline(run)}.", *backend.caveats(spec)]))
        with self._tending(run, call):
            preload = plan_preload(spec, cell.code, shipment.roots, list(shipment.modules), bool(pip_lines))
            run.start(delivery.copies, preload, cwd)
            run.move(cwd, project.folder)
            self._packages.install(pip_lines, run, cwd, call)
            try:
                self._execute(run, Code(script.name if script else _FIRST_FILE, cell.code, delivery, not script), call)
            finally:
                if script and not (call.interrupted or pool.lost or pool.abandoned):
                    run.end("its script ended", call, _SCRIPT_EXIT_SECONDS)
                    run.transcript.show(call.screen, everything=True)  # what exit handlers printed

    def _furnish(
        self, pool: Pool, spec: RunSpec, run: str, cell: Cell, shipment: Shipment, call: Call
    ) -> tuple[Delivery, list[Arguments]]:
        cwd = _working_folder()
        delivery = self.inputs.deliver({}, pool, call)
        pip_lines = [line for line in self._packages.due(spec, pool, cwd) if line not in cell.pip_lines]
        for arguments in (*pip_lines, *cell.pip_lines):
            shipment.add_for_pip(arguments, cwd)
        shipment.send(pool, call)
        keep = functools.partial(pool.group.keep_code, run, _FIRST_FILE, cell.code)
        pool.request(call, "the cluster to store the run's code", keep)
        return delivery, pip_lines

    def _continue(self, cell: Cell, call: Call) -> None:
        # After a mistake, which may be a misspelt role, this advice could be wrong.
        misplaced = [
            f"{each.where}: %{each.setting.name} applies when a run starts, and this cell continues one. "
            "Remove it, or add %framework= or %worker= to start a new run."
            + " %pip install adds packages to this run."
            * (each.setting.name == "packages")
            for each in (() if cell.header.problems else cell.header.assignments)
            if each.setting.scope != "cell"
        ]
        _refuse_mistakes(cell, misplaced)
        run = self.run
        assert run is not None
        self.inputs.read_as_paths(_named_paths(cell), run.spec.paths)
        run.pickles = [run.pickles, *cell.values_of("pickle")][-1]
        if not cell.has_code:
            return
        if run.ended:
            raise self._explain_loss(run)
        cwd = _working_folder()
        with self._tending(run, call):
            if state := run.state():
                call.screen.note(state)
            delivery = self.inputs.deliver(run.bound, run.pool, call)
            run.shipment.add_imports(cell.code, cwd, cwd)
            for arguments in cell.pip_lines:
                run.shipment.add_for_pip(arguments, cwd)
            run.shipment.send(run.pool, call)
            run.move(cwd, cwd)
            file = f"cell-{run.cells + 1}.py"
            self._keep_code_meanwhile(run, file, cell.code, call)
            self._execute(run, Code(file, cell.code, delivery, echo=True), call)

    def _execute(self, run: Run, code: Code, call: Call) -> None:
        hints = Hints(self._former_names, self.inputs.refused, self._starting_line, run.pool.group.shares_files)
        try:
            run.execute(code, call, hints.advise)
        finally:
            self.inputs.forget(run.refused)
            self._packages.remember(run.pip_lines, run.pool)

    def _keep_code_meanwhile(self, run: Run, file: str, code: str, call: Call) -> None:
        """A continued cell does not wait for the API server, so a failure is told by the cell after it."""
        finished = [future for future in self._code_being_kept if future.done()]
        if error := next(filter(None, (future.exception() for future in finished)), None):
            call.screen.note(f"An earlier cell ran, but its code is not stored with the run. {error}")
        self._code_being_kept = [future for future in self._code_being_kept if future not in finished]
        due = time.monotonic() + _HEAD_START_SECONDS

        def keep() -> None:
            time.sleep(max(due - time.monotonic(), 0))
            run.pool.group.keep_code(run.name, file, code)

        self._code_being_kept.append(run.pool.submit(keep))

    @contextlib.contextmanager
    def _tending(self, run: Run, call: Call) -> Iterator[None]:
        """Whatever a cell does, this leaves the run and the pool in a state that the next cell can rely on."""
        try:
            yield
        except RunLost as cause:
            self._pools.release(call, str(cause))
            raise self._explain_loss(run) from None
        finally:
            if run.pool.abandoned:
                self._pools.release(call, "it was given up when its pods did not respond")
            elif not run.spec.stay_warm:
                self._release_as_asked(call, "%cleanPolicy released its pods")
            elif not run.ended:
                with contextlib.suppress(RunLost):  # the next cell tells of it
                    run.home.bring_output(call)
            if run.cells == 0:
                run.ended = run.ended or "its first cell never began"

    def _notice_losses(self, call: Call) -> None:
        self._pools.notice_loss(call)
        run = self.run
        if run and not run.ended and not run.lead:
            run.ended = f"none of its ranks is left ({run.ranks[0].label}: {run.dead[0].summary})"

    def _explain_loss(self, run: Run) -> RunLost:
        if self._starting_line is None:
            self._any_cell_starts = True
            remedy = "The next cell starts a new run: run this notebook's K8sTrain cells again, from the first."
        else:
            remedy = f"Run the cell with `{self._starting_line}` again, and then the cells that follow it."
        return RunLost(f"The run {run.name} is gone, with its variables: {run.ended}. {remedy}")

    def _release_as_asked(self, call: Call, reason: str) -> bool:
        seen = self._pools.release(call, reason)
        self._any_cell_starts |= self._starting_line is None
        return seen

    def _end_run_in(self, pool: Pool, reason: str, call: Call) -> None:
        if self.run and self.run.pool is pool:
            self.run.end(reason, call)


def _named_paths(cell: Cell) -> list[str]:
    return [name for names in cell.values_of("paths") for name in names]


def _refuse_mistakes(cell: Cell, more_problems: list[str]) -> None:
    if refusal := cell.refusal(more_problems):
        raise refusal


def _working_folder() -> Path:
    try:
        return Path(os.getcwd())
    except OSError:
        raise CellError("The notebook's folder has been removed. Save it elsewhere, and restart the kernel.") from None
