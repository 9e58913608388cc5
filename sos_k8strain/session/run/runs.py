"""The runs that a kernel knows, which of them cells continue, and what to say when that one has gone."""

import contextlib
from collections import deque
from collections.abc import Iterator

from sos_k8strain.core.errors import CellError, K8sTrainError, RunLost
from sos_k8strain.core.lifecycle import Event, Outcome, RunState
from sos_k8strain.session.base.call import Call
from sos_k8strain.session.pool.pool import Pool
from sos_k8strain.session.pool.pools import Pools
from sos_k8strain.session.run.run import Run

KEPT_RUNS = 10  # for their logs


class Runs:
    def __init__(self) -> None:
        self.pools = Pools(self.end_run_in)
        self.known: deque[Run] = deque(maxlen=KEPT_RUNS)
        self.waited_for: Run | None = None  # whose results %get takes, until another cell runs
        self.former_names: dict[str, str] = {}
        self.starting_line: str | None = None  # of the run's header; None if it had none
        self.any_cell_starts = True

    @property
    def current(self) -> Run | None:
        return self.known[-1] if self.known else None

    def named(self, name: str) -> Run | None:
        return next((run for run in reversed(self.known) if run.name.startswith(name)), None)

    def add(self, run: Run, starting_line: str | None) -> None:
        if last := self.current:
            self.former_names |= dict.fromkeys(last.results.names, last.name) if last.name != run.name else {}
            last.results.saved = {}
        for earlier_life in [each for each in self.known if each.name == run.name]:
            self.known.remove(earlier_life)
        self.known.append(run)
        self.starting_line, self.any_cell_starts, self.waited_for = starting_line, False, None

    @contextlib.contextmanager
    def tending(self, run: Run, call: Call) -> Iterator[None]:
        """Whatever a cell does, this leaves the run and the pool in a state that the next cell can rely on."""
        try:
            yield
        except RunLost as cause:
            run.note_loss()
            self.pools.release(call, str(cause))
            raise self.explain_loss(run) from None
        finally:
            if run.status.is_in_a_cell:
                run.give_up(call)
            if not run.status.owns_pods:
                self.pools.let_go(call)
            elif run.status.state is RunState.UNRESPONSIVE:
                self.pools.release(call, run.status.reason)
            elif not run.spec.stay_warm:
                self.release_as_asked(call, "%cleanPolicy released its pods")
            elif run.pool.lost:
                self.pools.notice_loss(call)
            elif not run.status.is_over:
                with contextlib.suppress(RunLost):  # the next cell tells of it
                    run.home.bring_output(call)
            if run.cells == 0 and not run.status.is_over:
                run.lifecycle.apply(Event.END_BEGUN, reason="its first cell never began")

    def notice_losses(self, call: Call) -> None:
        self.pools.notice_loss(call)
        if (run := self.current) and not run.status.is_over and (gone := run.gone):
            first = run.dead[min(run.dead)] if run.dead and not run.lead else None
            run.lifecycle.apply(Event.END_BEGUN, reason=f"{gone} ({first.label}: {first.summary})" if first else gone)

    def explain_loss(self, run: Run) -> K8sTrainError:
        state, reason = run.status.state, run.status.reason
        if state is RunState.TAKEN:
            return RunLost(f"The run {run.name} goes on, but {reason}. `%attach {run.name}` takes it back.")
        if state is RunState.DETACHED and not run.pool.lost:
            return CellError(
                f"This cell would continue the run {run.name}, which is detached. `%attach {run.name}` takes it back, "
                "and a header such as %worker=1 starts another."
            )
        self.any_cell_starts |= self.starting_line is None
        if state is RunState.DETACHED and run.status.outcome is Outcome.LOST and run.pool.may_have_finished:
            where = f", with %output={run.home.place.claim} above it," if run.home.place.claim else ""
            return RunLost(f"The cell was not seen to end: {reason}. `%wait {run.name}`{where} shows what it left.")
        if self.starting_line is None:
            remedy = "The next cell starts a new run: run this notebook's K8sTrain cells again, from the first."
        else:
            remedy = f"Run the cell with `{self.starting_line}` again, and then the cells that follow it."
        return RunLost(f"The run {run.name} is gone, with its variables: {reason}. {remedy}")

    def release_as_asked(self, call: Call, reason: str) -> bool:
        seen = self.pools.release(call, reason)
        self.any_cell_starts |= self.starting_line is None
        return seen

    def end_run_in(self, pool: Pool, reason: str, call: Call) -> None:
        if self.current and self.current.pool is pool:
            self.current.end(reason, call)
