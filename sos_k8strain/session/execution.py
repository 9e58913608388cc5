"""One cell, from the moment that it is sent to the ranks until each has finished it or gone."""

import time
from collections.abc import Mapping, Sequence

from sos_k8strain.frameworks.layout import RankPlan
from sos_k8strain.model import phrases
from sos_k8strain.model.board import State
from sos_k8strain.model.errors import Interrupted, PoolError
from sos_k8strain.runtime.wire import Frame, frame
from sos_k8strain.session.call import Call
from sos_k8strain.session.outcome import Ending
from sos_k8strain.session.output.progress import Progress
from sos_k8strain.session.output.transcript import Transcript
from sos_k8strain.session.pool import Pool

_STRAGGLER_SECONDS = 2.0  # after one rank fails, for the others to meet the same error by themselves
_STOP_SECONDS = 1.2  # after an interrupt, before a rank counts as stuck
_LEAD_STOP_SECONDS = 1.7  # the end of its peers frees a lead that waits for them, and saves its variables
_UNHEARD_STOP_SECONDS = 12.0  # the user has interrupted, and some pod gives no sign
_RECONNECT_SECONDS = 300.0
Asked = list[Mapping[str, int]]  # commands whose reply may be an error
_STATES: dict[str, State] = {"finished": "finished", "interrupted": "interrupted", "stuck": "ended"}


def interrupt_command(lead: int | None, *, ends_stuck_ranks: bool = True) -> Frame:
    patience = (_STOP_SECONDS, _LEAD_STOP_SECONDS) if ends_stuck_ranks else (None, None)
    return frame("interrupt", lead=lead, patience=patience[0], lead_patience=patience[1])


class Execution:
    def __init__(self, pool: Pool, ranks: Sequence[RankPlan], dead: Mapping[int, Ending]) -> None:
        self.endings: dict[int, Ending] = {}  # in the order of their arrival
        self.busy = {rank.rank for rank in ranks if rank.rank not in dead}
        self.interrupt_sent = False
        self.seconds = 0.0
        self._pool = pool
        self._ranks = ranks
        self._lead = min(self.busy, default=None)
        self._heard_at = 0.0  # on a slow link, word that a cell has stopped comes behind all of its output

    def hear_from(self, rank: int) -> None:
        if rank in self.busy:
            self._heard_at = time.monotonic()

    def settle(self, rank: int, ending: Ending) -> None:
        if rank in self.busy or ending.fatal:
            self.busy.discard(rank)
            self.endings[rank] = ending

    def state(self, call: Call) -> State:
        if self.busy or self._pool.lost:
            return "lost"
        if all(ending.kind == "finished" for ending in self.endings.values()):
            return "finished"
        return "interrupted" if call.interrupted else "failed"

    def follow(self, asked: Asked, transcript: Transcript, call: Call, activity: str | None) -> None:
        """A cell of our own has an `activity`, which is shown in place of the live display."""
        progress = Progress(transcript, call.screen, self._rank_states, has_board=not activity)
        try:
            self._wait(asked, progress, call, activity)
        finally:
            call.screen.waiting(None)
            self.seconds = progress.seconds
            progress.finish(self.state(call))

    def _wait(self, asked: Asked, progress: Progress, call: Call, activity: str | None) -> None:
        pool = self._pool
        failed_at = user_at = None
        connected_at = time.monotonic()
        while self.busy and not pool.lost:
            pool.listen()
            if self.busy:
                progress.tick("stopping" if self.interrupt_sent else "running")
            asked = [each for each in asked if not pool.lost and pool.answers(each) is None]
            now = time.monotonic()
            if failed_at is None and any(ending.kind != "finished" for ending in self.endings.values()):
                failed_at = now
            if user_at is None and call.interrupted:
                user_at = now
            if not self.interrupt_sent and (user_at or (failed_at and now - failed_at > _STRAGGLER_SECONDS)):
                self.interrupt_sent = True
                pool.send_all(interrupt_command(self._lead))
            if user_at and now - max(user_at, self._heard_at) > _UNHEARD_STOP_SECONDS:
                raise Interrupted(f"The pods gave no sign of stopping{pool.trouble()}, so the run was given up.")
            if not pool.down:
                connected_at = now
            elif now - connected_at > _RECONNECT_SECONDS:
                limit = phrases.duration(_RECONNECT_SECONDS)
                raise PoolError(f"Gave up the run after {limit}{pool.trouble()}. Check your network, and run it again.")
            if now - connected_at > 1:
                call.screen.waiting(f"Reconnecting{pool.trouble()} [{phrases.duration(now - connected_at)}]")
            else:
                call.screen.waiting(activity and f"{activity} [{phrases.duration(progress.seconds)}]")

    def _rank_states(self) -> dict[str, State]:
        return {rank.label: self._state_of(rank) for rank in self._ranks}

    def _state_of(self, rank: RankPlan) -> State:
        if ending := self.endings.get(rank.rank):
            return _STATES.get(ending.kind, "failed")
        if rank.rank not in self.busy or self._pool.lost:
            return "lost" if rank.pod in self._pool.lost else "ended"
        return "reconnecting" if rank.pod in self._pool.down else "stopping" if self.interrupt_sent else "running"
