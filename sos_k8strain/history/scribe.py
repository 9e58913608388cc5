"""Writes to the history from a thread, so that no cell waits for it or fails with it."""

import itertools
import threading
import time
from collections import deque
from typing import TYPE_CHECKING

from sos_k8strain.history.instalments import Instalment
from sos_k8strain.history.place import HistoryError, Place

if TYPE_CHECKING:
    from sos_k8strain.history.database import Database

PENDING_LIMIT = 48 << 20  # bytes that wait in memory for a database that is down, or slower than the ranks
_GATHERING_SECONDS = 1.0  # a quick cell ends before its recording competes with it
_RETRY_SECONDS = 10.0
_LINGER_SECONDS = 60.0
_EXPIRY_SECONDS = 600.0
_LAST_SECONDS = 10.0
_BATCH = 50
_BATCH_WEIGHT = 4 << 20


class Scribe:
    def __init__(self, place: Place) -> None:
        self.place = place
        self._pending: deque[Instalment] = deque()
        self._weight = 0
        self._changed = threading.Condition()
        self._has_thread = self._is_hurried = self._is_failing = False
        self._failures = 0
        self._trouble = self._told = ""
        self._expired_at: float | None = None

    def submit(self, instalment: Instalment) -> bool:
        """Returns whether there was room."""
        with self._changed:
            if self._weight > PENDING_LIMIT:
                self._trouble = self._trouble or f"The history in {self.place} cannot keep up, so some is left out."
                if instalment.weight > 10_000 or self._weight > PENDING_LIMIT * 4:  # a cell's end still fits
                    return False
            self._pending.append(instalment)
            self._weight += instalment.weight
            self._is_hurried |= self._weight > _BATCH_WEIGHT and not self._is_failing
            if len(self._pending) == 1 or self._is_hurried:
                self._changed.notify_all()
            if not self._has_thread:
                self._has_thread = True
                threading.Thread(target=self._work, name="k8strain history", daemon=True).start()
            return True

    def flush(self, seconds: float) -> bool:
        """Returns whether all is written. It gives up at a failure, or after `seconds` with no progress."""
        with self._changed:
            failures = self._failures
            while (left := len(self._pending)) and failures == self._failures:
                self._is_hurried = True
                self._changed.notify_all()
                if not self._changed.wait_for(lambda: len(self._pending) < left or self._failures > failures, seconds):
                    self._trouble = self._trouble or f"The history in {self.place} does not answer."
                    break
            return not self._pending and failures == self._failures

    def news_of_trouble(self) -> str:
        """Each trouble is told once."""
        with self._changed:
            news, self._told = self._trouble if self._trouble != self._told else "", self._trouble
            return news

    def _work(self) -> None:
        database, pause = None, _GATHERING_SECONDS
        while batch := self._next_batch(pause):
            try:
                database = database or self._open()
                self._write(database, batch)
                trouble, is_done = "", True
            except HistoryError as error:
                trouble, is_done = str(error), not error.may_pass
            except Exception as error:  # whatever it is, this thread has to go on
                trouble, is_done = f"The history in {self.place} cannot be written ({type(error).__name__}).", True
            with self._changed:
                for _ in batch if is_done else ():
                    self._weight -= self._pending.popleft().weight
                if trouble or self._trouble == self._told:  # or it has yet to be told
                    self._trouble = trouble
                self._failures, self._is_failing = self._failures + bool(trouble), bool(trouble)
                self._is_hurried &= bool(self._pending) and not trouble
                pause = _RETRY_SECONDS if not is_done else _GATHERING_SECONDS * (len(batch) < _BATCH)
                self._changed.notify_all()
        if database:
            database.close()

    def _next_batch(self, pause: float) -> list[Instalment]:
        """Empty once this thread has ended its work."""
        with self._changed:
            self._has_thread = bool(self._changed.wait_for(lambda: self._pending, _LINGER_SECONDS))
            if self._has_thread:
                self._changed.wait_for(lambda: self._is_hurried, pause)
            batch, weight = [], 0
            for instalment in itertools.islice(self._pending, _BATCH):
                batch.append(instalment)
                if (weight := weight + instalment.weight) > _BATCH_WEIGHT:
                    break
            return batch

    def _open(self) -> "Database":
        from sos_k8strain.history.database import Database

        return Database(self.place)

    def _write(self, database: "Database", batch: list[Instalment]) -> None:
        from sos_k8strain.history import retention, writing

        if self._expired_at is None or time.monotonic() - self._expired_at > _EXPIRY_SECONDS:
            self._expired_at = time.monotonic()
            retention.expire(database)  # first, because it may make the room
        with database.writing() as connection:
            for instalment in batch:
                writing.write(connection, instalment)


_SCRIBES: dict[Place, Scribe] = {}


def scribe_for(place: Place) -> Scribe:
    """One for the whole process, so that all is written in the order in which it happened."""
    return _SCRIBES.get(place) or _SCRIBES.setdefault(place, Scribe(place))


def flush_all() -> None:
    """Before the process ends."""
    for scribe in list(_SCRIBES.values()):
        scribe.flush(_LAST_SECONDS)
