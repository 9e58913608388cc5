"""Gives each of XGBoost's communicators a tracker of its own, because a tracker serves only one."""

from __future__ import annotations

import functools
import importlib
import os
import sys
from collections import Counter
from typing import Any

from ..peers.rendezvous import RendezvousStore
from ..rank.import_hooks import after_import
from ..rank.reporting import seat


class _Trackers:
    def __init__(self) -> None:
        self._address, self._port = os.environ["DMLC_TRACKER_URI"], int(os.environ["DMLC_TRACKER_PORT"])
        self._task = os.environ["DMLC_TASK_ID"]
        self._store = RendezvousStore(self._address, self._port)
        self._calls: Counter[str] = Counter()  # by cell, so that ranks agree again after one that failed
        self._serving: list[Any] = []
        self._spent: list[Any] = []
        if seat().rank == 0:
            self._store.open()

    def adjust(self, collective: Any) -> None:
        init, finalize = collective.init, collective.finalize

        @functools.wraps(init)
        def init_with_tracker(**arguments: Any) -> None:
            if not self._is_for_us(arguments):
                init(**arguments)
                return
            ours = {"dmlc_tracker_uri": self._address, "dmlc_tracker_port": self._next_port()}
            init(**{"dmlc_task_id": self._task, **arguments, **ours})
            self._spent.clear()  # every rank has now left those

        @functools.wraps(finalize)
        def finalize_and_stop_tracker() -> None:
            finalize()
            if self._serving:
                self._spent.append(self._serving.pop())

        collective.init, collective.finalize = init_with_tracker, finalize_and_stop_tracker

    def _is_for_us(self, arguments: dict[str, Any]) -> bool:
        """Code that has a tracker of its own, or federates, is left alone."""
        is_rabit = arguments.get("dmlc_communicator", "rabit") == "rabit"
        return is_rabit and str(arguments.get("dmlc_tracker_port", self._port)) == str(self._port)

    def _next_port(self) -> int:
        cell = os.path.basename(getattr(sys.modules["__main__"], "__file__", ""))
        self._calls[cell] += 1
        name = f"tracker {self._calls[cell]} of {cell}"
        if seat().rank != 0:
            return int(self._store.read(name, "rank 0 to enter its CommunicatorContext"))
        module = importlib.import_module("xgboost.tracker")
        if not hasattr(module.RabitTracker, "worker_args"):
            raise RuntimeError("K8sTrain needs XGBoost 2.1 or later. Add %packages=xgboost>=2.1, or change %image=.")
        tracker = module.RabitTracker(n_workers=seat().world_size, host_ip=self._address, sortby="task")
        tracker.start()
        self._serving.append(tracker)
        port = int(tracker.worker_args()["dmlc_tracker_port"])
        self._store.post(name, port)
        return port


def install() -> None:
    after_import("xgboost.collective", _Trackers().adjust)
