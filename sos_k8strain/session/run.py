"""A run: one set of rank processes, and the cells that they execute."""

import dataclasses
import time
from collections.abc import Mapping, Sequence

from sos_k8strain.frameworks.layout import RankPlan
from sos_k8strain.model import phrases
from sos_k8strain.model.errors import Interrupted, K8sTrainError, PoolError, RunLost, TransferError
from sos_k8strain.model.spec import RunSpec
from sos_k8strain.runtime.saving import SAVED_EACH, SAVED_IN_ALL
from sos_k8strain.runtime.wire import Frame, frame
from sos_k8strain.session import outcome
from sos_k8strain.session.call import Call
from sos_k8strain.session.inputs import Delivery, Input
from sos_k8strain.session.outcome import Ending
from sos_k8strain.session.pool import Pool
from sos_k8strain.session.transcript import Transcript

_STRAGGLER_SECONDS = 2.0  # after one rank fails, for the others to meet the same error by themselves
_STOP_SECONDS = 1.5  # after an interrupt, before a rank counts as stuck
_UNHEARD_STOP_SECONDS = 12.0  # the user has interrupted, and some pod gives no sign
_RECONNECT_SECONDS = 300.0
_STOPPED_APART = (
    "The ranks keep their variables, but each stopped at its own moment, so their copies of a model may now differ. "
    "Before you train on, broadcast the lead's to the rest, or start a new run."
)
_COPY_WRITTEN = (
    "This cell wrote into the read-only copy of a Path. The original has not changed, and what was written will be "
    "lost when the run ends. To keep files, write them to a %volume, or on local to a path that is sent as a string."
)


class Run:
    def __init__(self, name: str, spec: RunSpec, pool: Pool, ranks: Sequence[RankPlan]) -> None:
        self.name = name
        self.spec = spec
        self.pool = pool
        self.ranks = ranks
        self.cells = 0
        self.broken = False
        self.ended: str | None = None  # why its processes have gone
        self.dead: dict[int, Ending] = {}
        self.bound: dict[str, Input] = {}
        self._saved: dict[str, bytes] = {}
        self._endings: dict[int, Ending] = {}
        self._busy: set[int] = set()
        self._interrupt_sent = False
        self._copy_written = False
        self._heard_at = 0.0  # on a slow link, word that a cell has stopped comes behind all of its output
        self._transcript = Transcript(labelled=len(ranks) > 1)

    @property
    def survivors(self) -> list[RankPlan]:
        return [rank for rank in self.ranks if rank.rank not in self.dead]

    @property
    def lead(self) -> RankPlan | None:
        """Rank 0, or else the first survivor: stopping a training loop often costs a rank that is in a collective."""
        return next(iter(self.survivors), None)

    def start(self, call: Call, copies: frozenset[str], cwd: str | None, imports: str | None) -> None:
        """Ends the pool's last run, if any, and starts this one's processes."""
        pool = self.pool
        pool.listener = self._hear
        pool.copies = {key: folders for key, folders in pool.copies.items() if key in copies}
        command = frame("start", run=self.name, copies=sorted(copies), cwd=cwd, imports=imports)
        plans = {pod: [dataclasses.asdict(rank) for rank in self.ranks if rank.pod == pod] for pod in pool.labels}
        asked = {pod: pool.send(pod, command.with_fields(ranks=ranks)) for pod, ranks in plans.items()}
        pool.collect(call, "the ranks to start", asked)

    def execute(self, call: Call, delivery: Delivery, file: str, code: str) -> None:
        """Returns when every rank has finished the cell or gone."""
        self.cells += 1
        self._endings, self._interrupt_sent = {}, False
        self._saved = {}  # this cell may change them
        self._copy_written = False
        self._busy = {rank.rank for rank in self.survivors}
        if self.cells == 1:  # a rank that died as it started has failed this cell
            self._endings = dict(self.dead)
        self.bound |= delivery.inputs
        for pod, commands in delivery.commands.items():
            for command in commands:
                self.pool.send(pod, command)
        asked = self.pool.send_all(frame("execute", code.encode(), file=file, lead=self.lead and self.lead.rank))
        try:
            self._follow(call, asked)
        except K8sTrainError:
            self.pool.abandoned = True
            raise
        finally:
            self._transcript.show(call.screen, everything=True)
            self.pool.send_all(frame("keep"))  # the idle time counts from here in every pod
        if self.pool.lost:
            raise RunLost(self.pool.loss())
        if self._copy_written:
            call.screen.note(_COPY_WRITTEN)
        endings = list(self._endings.values())
        self.broken |= outcome.is_broken(endings)
        stopped = call.interrupted and any(ending.kind != "finished" for ending in endings)
        several = len(self.ranks) > 1
        aftermath = self.state() or (_STOPPED_APART if stopped and several and self.spec.stay_warm else "")
        if error := outcome.error_of(endings, by_user=stopped, labelled=several, aftermath=aftermath):
            raise error

    def state(self) -> str:
        """What a user should know before running another cell; empty if all is well."""
        if not self.broken or not self.spec.stay_warm:
            return ""
        alive = [rank.label for rank in self.survivors]
        if not alive:
            return "No rank is left, so the run's variables are gone."
        return (
            f"The run is broken: its ranks did not all stop at the same line. Cells go on with the variables of "
            f"{phrases.listing(alive)}, but collectives are no longer safe until a new run starts."
        ) + (f" {alive[0]} is now the lead, whose values %get and %put take." if 0 in self.dead else "")

    def value(self, name: str, call: Call) -> bytes:
        """The lead's value, encoded."""
        if name in self._saved:
            return self._saved[name]
        self.pool.catch_up()
        lead = self.lead
        if self.ended or self.pool.lost or lead is None:
            cause = self.ended or (self.pool.loss() if self.pool.lost else "none of its ranks is left")
            raise TransferError(
                f"the run is gone ({cause}), and its last cell saved no such value. Only plain values of up to "
                f"{phrases.size(SAVED_EACH)} each and {phrases.size(SAVED_IN_ALL)} in all outlive a run"
            )
        asked = {lead.pod: self.pool.send(lead.pod, frame("fetch", rank=lead.rank, name=name))}
        answer = self.pool.collect(call, name, asked)[lead.pod]
        if "refusal" in answer.header:
            raise TransferError(answer.header["refusal"])
        return answer.body

    def finish(self, call: Call, grace: float) -> None:
        """Lets the ranks run their exit handlers, and shows what those print."""
        try:
            self.pool.collect(call, "the ranks to exit", self.pool.send_all(frame("end", grace=grace)))
        finally:
            self._transcript.show(call.screen, everything=True)

    def _follow(self, call: Call, asked: Mapping[str, int]) -> None:
        pool = self.pool
        failed_at = user_at = None
        connected_at = time.monotonic()
        accepted = False
        while self._busy and not pool.lost:
            pool.listen()
            self._transcript.show(call.screen)
            accepted = accepted or bool(pool.lost) or pool.answers(asked) is not None
            now = time.monotonic()
            if failed_at is None and any(ending.kind != "finished" for ending in self._endings.values()):
                failed_at = now
            if user_at is None and call.interrupted:
                user_at = now
            if not self._interrupt_sent and (user_at or (failed_at and now - failed_at > _STRAGGLER_SECONDS)):
                self._interrupt_sent = True
                pool.send_all(frame("interrupt", patience=_STOP_SECONDS))
            if user_at and now - max(user_at, self._heard_at) > _UNHEARD_STOP_SECONDS:
                raise Interrupted(f"The pods gave no sign of stopping{pool.trouble()}, so the run was given up.")
            if not pool.down:
                connected_at = now
            elif now - connected_at > _RECONNECT_SECONDS:
                limit = phrases.duration(_RECONNECT_SECONDS)
                raise PoolError(f"Gave up the run after {limit}{pool.trouble()}. Check your network, and run it again.")
            waited = phrases.duration(now - connected_at)
            call.screen.waiting(f"Reconnecting{pool.trouble()} [{waited}]" if now - connected_at > 1 else None)

    def _hear(self, pod: str, event: Frame) -> None:
        fields = event.header
        if event.type == "gap":
            self._transcript.add_gap(pod)
        elif fields.get("run") == self.name:
            rank = self.ranks[fields["rank"]]
            if rank.rank in self._busy:
                self._heard_at = time.monotonic()
            if event.type == "output":
                self._transcript.add(rank.label, fields["stream"], event.body)
            elif event.type == "exited":
                self._settle(rank.rank, outcome.from_exit(rank.label, fields))
            elif event.type == "done":
                self._settle(
                    rank.rank, outcome.from_done(rank.label, fields["error"], interrupt_sent=self._interrupt_sent)
                )
                self._copy_written |= fields["wrote"]
                start = 0
                for name, size in fields["saved"].items():
                    self._saved[name] = event.body[start : (start := start + size)]

    def _settle(self, rank: int, ending: Ending) -> None:
        if ending.fatal:
            self.dead.setdefault(rank, ending)
            self.broken = True
        if rank in self._busy or ending.fatal:
            self._busy.discard(rank)
            self._endings[rank] = ending
