"""A thread for slow back-end calls."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


class Background:
    """Does work in order. Unlike an executor's, its thread cannot keep a process alive when a sign-in hangs."""

    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any], bool]] = queue.SimpleQueue()
        threading.Thread(target=self._serve, name="k8strain back end", daemon=True).start()

    def submit(self, work: Callable[[], T], *, last: bool = False) -> Future[T]:
        future: Future[T] = Future()
        self._queue.put((work, future, last))
        return future

    def _serve(self) -> None:
        last = False
        while not last:
            work, future, last = self._queue.get()
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)
