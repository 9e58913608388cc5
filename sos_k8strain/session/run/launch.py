"""Starts a run from a starting cell, and starts it again after a fault."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from sos_k8strain.backends import load_backend
from sos_k8strain.backends.contract import Ownable, PodGroup
from sos_k8strain.cell.parser import Cell
from sos_k8strain.core import phrases
from sos_k8strain.core.dataset import Mount
from sos_k8strain.core.errors import ClusterError, CodeFailed, DataError, K8sTrainError, PoolError, RunLost
from sos_k8strain.core.job_status import JobStatus
from sos_k8strain.core.lifecycle import Lifecycle, RunState
from sos_k8strain.core.names import unique_name
from sos_k8strain.core.record import RunRecord
from sos_k8strain.core.spec import RunSpec
from sos_k8strain.core.user import this_user
from sos_k8strain.frameworks.layout import lay_out
from sos_k8strain.runtime.protocol.commands import SetIdle
from sos_k8strain.runtime.protocol.lifetimes import LAST_GRACE_SECONDS
from sos_k8strain.session.base.background import awaited
from sos_k8strain.session.base.call import Call
from sos_k8strain.session.base.project import Project
from sos_k8strain.session.datasets import volumes
from sos_k8strain.session.datasets.bindings import Bindings
from sos_k8strain.session.datasets.datasets import Datasets
from sos_k8strain.session.datasets.store_context import StoreContext
from sos_k8strain.session.datasets.stored_output import StoredOutput
from sos_k8strain.session.datasets.supply import Supply
from sos_k8strain.session.pool.pool import BRIEFEST_IDLE, Pool
from sos_k8strain.session.recording import secret_values
from sos_k8strain.session.run import reports
from sos_k8strain.session.run.packages import Arguments, Packages
from sos_k8strain.session.run.preloading import plan_preload
from sos_k8strain.session.run.run import Code, Run
from sos_k8strain.session.run.runs import Runs
from sos_k8strain.session.transfer.downloads import Downloads
from sos_k8strain.session.transfer.inputs import Delivery, Inputs
from sos_k8strain.session.transfer.output_place import OutputPlace, check_output, misspelt_mount, place_output
from sos_k8strain.session.transfer.shipping import Shipment

FIRST_FILE = "cell-1.py"
REFUSED_PAUSE_SECONDS = 30.0  # before pods that did not start are asked for again


@dataclass(frozen=True)
class AttemptPlan:
    """What a supervisor has settled for one attempt."""

    run: str
    pool: str
    owner: Mapping[str, str]  # the object with which the pods go
    shipment: Shipment
    restart_note: str


@dataclass(frozen=True)
class Start:
    """A `script` is a run of one cell, with its own folder for imports."""

    cell: Cell
    spec: RunSpec
    cwd: Path
    script: Path | None
    project: Project
    mandate: AttemptPlan | None = None

    @property
    def imports(self) -> Path:
        return self.script.parent if self.script else self.cwd


class _Plan(NamedTuple):
    spec: RunSpec
    group: PodGroup
    shipment: Shipment
    bindings: Bindings
    supply: Supply
    attached: list[Mount]
    place: OutputPlace
    stored: StoredOutput | None


class Launch:
    def __init__(
        self, start: Start, runs: Runs, inputs: Inputs, datasets: Datasets, packages: Packages, call: Call
    ) -> None:
        self._datasets = datasets
        self._start = start
        self._runs = runs
        self._inputs = inputs
        self._packages = packages
        self._call = call
        self._name = start.mandate.run if start.mandate else unique_name(start.spec.name)
        self._backend = load_backend(start.spec.backend)
        self._last: Run | None = None  # the latest attempt that got its ranks
        self._restart_note = start.mandate.restart_note if start.mandate else ""

    def carry_out(self, execute: Callable[[Run, Code, Call], None]) -> None:
        spec, call = self._start.spec, self._call
        if spec.detach:
            awaited(call, "word of your rights", functools.partial(self._backend.check_detaching, spec))
        for attempt in range(spec.retries + 1):
            try:
                self.attempt(attempt, execute)
                return
            except K8sTrainError as error:
                fault = self.fault_behind(error, attempt)
                if not fault or attempt == spec.retries or call.interrupted:
                    raise
            self._restart_note = JobStatus(attempt=attempt + 1, retries=spec.retries, fault=fault).restart_note
            call.screen.note(self._restart_note)
            with call.wait("the moment to try again", 2 * REFUSED_PAUSE_SECONDS, "") as wait:
                if not self.got_ranks(attempt):
                    wait.pause(REFUSED_PAUSE_SECONDS)

    def attempt(self, attempt: int, execute: Callable[[Run, Code, Call], None] = Run.execute) -> None:
        self._lifecycle = Lifecycle(self._name, RunState.RESTARTING if attempt else RunState.STARTING)
        with self._desk() as desk:
            self._attempt(attempt, self._plan(desk), execute, desk)

    def survey(self) -> None:
        """Refuses all that can be refused with no pods."""
        with self._desk() as desk:
            self._plan(desk)

    def got_ranks(self, attempt: int) -> bool:
        return self._last is not None and self._last.record.attempt == attempt

    def fault_behind(self, error: K8sTrainError, attempt: int) -> str | None:
        """What ended the attempt, if another might do better."""
        if not isinstance(error, RunLost | CodeFailed | PoolError | ClusterError | DataError):
            return None
        if self._last and self.got_ranks(attempt):
            return self._last.fault
        # Pods that cannot start the first time are a mistake to mend. Later, the fault may still be passing.
        return str(error).rstrip(".") if attempt else None

    def _desk(self) -> "contextlib.closing[StoreContext]":
        return self._datasets.desk(self._start.spec, self._start.project.mounts, self._runs.pools.current, self._call)

    def _plan(self, desk: StoreContext) -> _Plan:
        start, spec, cell, cwd, call = self._start, self._start.spec, self._start.cell, self._start.cwd, self._call
        shipment = start.mandate.shipment if start.mandate else Shipment()
        shipment.add_synced(spec.sync, cwd)
        shipment.add_imports(cell.code, start.imports, cwd)
        bindings = Bindings()
        supply = Supply(cell.code, bindings, (), [*self._inputs.names, *self._inputs.refused], desk)
        attached = volumes.attachable(supply.used, desk) if spec.backend != "local" else []
        spec = volumes.with_volumes(spec, attached)
        group = self._backend.locate(spec, start.mandate.pool if start.mandate else unique_name("k8strain"))
        place = place_output(spec, self._name, cwd, shares_files=group.shares_files)
        if guess := misspelt_mount(place, cwd, desk.mounts.all()):
            call.screen.note(f"%output={spec.output} is a new folder here. Did you mean the mount {guess}?")
        check_output(place, spec, cwd)
        supply.survey(shares_files=group.shares_files)
        stored = None
        if spec.output and spec.output.is_in_a_store:
            stored = StoredOutput(spec.output, desk, shares_files=group.shares_files)
            stored.survey(is_detached=spec.detach)
        return _Plan(spec, group, shipment, bindings, supply, attached, place, stored)

    def _attempt(
        self, attempt: int, plan: _Plan, execute: Callable[[Run, Code, Call], None], desk: StoreContext
    ) -> None:
        start, cell, cwd, call = self._start, self._start.cell, self._start.cwd, self._call
        spec, group, shipment, bindings, supply, attached, place, stored = plan
        self._datasets.gateways.close(but_services=True)  # a claim that one holds may be kept from other nodes
        record = RunRecord(
            name=self._name,
            attempt=attempt,
            framework=spec.framework,
            roles=spec.roles,
            image=spec.image or spec.default_image,
            owner=this_user(),
            folder=str(cwd),
            started=time.time(),
            idle=spec.idle,
            stay_warm=spec.stay_warm,
            output=place.as_output,
        )
        furnish = functools.partial(self._furnish, spec=spec, record=record, shipment=shipment, supply=supply)
        try:
            pool, hosts, (delivery, pip_lines) = self._runs.pools.ready(group, spec, call, furnish)
        except PoolError as error:
            raise PoolError(f"{error}{volumes.advice_on(str(error), attached)}") from None
        self._runs.end_run_in(pool, "a new run replaced it", call)
        ranks = lay_out(spec, self._name, hosts, attempt)
        downloads = Downloads(self._name, pool, cwd, place)
        run = Run(self._with_keys(record, pool), spec, pool, ranks, shipment, downloads, self._lifecycle)
        self._datasets.bindings = bindings
        if stored:
            run.home.keep_in(stored)
        if self._last:
            run.transcript, run.seconds = self._last.transcript, self._last.seconds
            run.recorder.listen_to(run.transcript)
            run.transcript.begin_attempt(self._restart_note)
        self._last = run
        self._runs.add(run, cell.starting_line)
        call.screen.note(" ".join([f"{reports.headline(run)}.", *self._backend.caveats(spec)]))
        if self._restart_note:
            run.recorder.add_event(self._restart_note, is_error=True)
        run.recorder.add_event(f"{reports.headline(run)}.")
        desk.pool = pool
        with self._runs.tending(run, call):
            preload = plan_preload(spec, cell.code, shipment.roots, list(shipment.modules), bool(pip_lines))
            run.start(delivery.copies, preload, cwd, call)
            run.move(cwd, start.imports)
            self._packages.install(pip_lines, run, cwd, call)
            file = start.script.name if start.script else FIRST_FILE
            code = Code(file, cell.code, delivery, echo=not start.script, timeout=spec.timeout)
            if spec.detach:
                self._detach(run, code)
                return
            try:
                execute(run, code, call)
            finally:
                if start.script and not (call.interrupted or pool.lost or run.status.is_over):
                    run.end("its script ended", call, LAST_GRACE_SECONDS)
                    run.transcript.show(call.screen, everything=True)  # what exit handlers printed

    def _furnish(
        self, pool: Pool, spec: RunSpec, record: RunRecord, shipment: Shipment, supply: Supply
    ) -> tuple[Delivery, list[Arguments]]:
        cell, cwd, call = self._start.cell, self._start.cwd, self._call
        if (mandate := self._start.mandate) and isinstance(pool.group, Ownable):
            pool.request(
                call, "the cluster to note whose the pods are", functools.partial(pool.group.belong_to, mandate.owner)
            )
        delivery = self._inputs.deliver({}, pool, call).followed_by(supply.deliver(pool, spec, self._name))
        pip_lines = [line for line in self._packages.due(spec, pool, cwd) if line not in cell.pip_lines]
        for arguments in (*pip_lines, *cell.pip_lines):
            shipment.add_for_pip(arguments, cwd)
        shipment.send(pool, call)
        keep = functools.partial(pool.group.keep_run, self._with_keys(record, pool), FIRST_FILE, cell.code)
        pool.request(call, "the cluster to store the run's code", keep)
        return delivery, pip_lines

    def _with_keys(self, record: RunRecord, pool: Pool) -> RunRecord:
        given = secret_values.given_keys(self._start.spec, self._inputs.parcels)
        return dataclasses.replace(record, keys=secret_values.sealed(given, pool.token))

    def _detach(self, run: Run, code: Code) -> None:
        spec, call = run.spec, self._call
        try:
            run.hand_over(code, call)
            if not spec.stay_warm:
                run.pool.ask_the_living(call, "the pods to answer", SetIdle(idle=BRIEFEST_IDLE))
        except BaseException as error:
            run.give_up(call, error)
            raise
        run.detach()
        if self._start.mandate:
            return
        end = f"{phrases.duration(spec.idle)} after" if spec.stay_warm else "with"
        files = "" if run.home.place.in_pod else ". Without %output on a claim, output_dir goes with them"
        call.screen.note(
            f"It is detached: %wait, %logs, %attach and %stop take its name, {run.name}, in any kernel, "
            "as `k8strain logs` and `k8strain stop` do. "
            f"Its pods end {end} its cell{files}."
        )
