"""Starts Mars's services through xorbits' own commands, and makes them the master's default session."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import json
import os
import sys
from typing import Any

from ..peers import waiting
from ..rank.reporting import seat
from ..rank.serving import ready
from .helper_processes import HelperProcess, remove_afterwards

PLAN_VARIABLE = "_K8STRAIN_MARS"
_ANSWER_SECONDS = 10.0
_LONGEST_HOME = 55  # a socket's path has 103 bytes on macOS, of which Mars takes 48


def connect() -> None:
    """Before the cell, because without a session xorbits would silently compute on this rank alone."""
    _require_xorbits()
    _keep_socket_paths_short()
    if os.environ["ROLE_NAME"] != "master":
        return
    supervisor = _supervisor() if seat().rank == 0 else None
    xorbits = importlib.import_module("xorbits")
    if not _plan()["workers"]:
        raise RuntimeError("Mars has no worker to compute on. Write %worker=1 or more.")
    for _ in waiting.turns("Mars's workers to join its supervisor"):
        if supervisor and (failure := supervisor.failure()):
            raise RuntimeError(failure)
        if _ready_workers() >= _plan()["workers"]:
            break
    xorbits.init(os.environ["MARS_ADDRESS"])


def work() -> None:
    plan = _plan()
    ready()
    for _ in waiting.turns("Mars's supervisor"):
        if waiting.is_listening(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])):
            break
    options = ["-e", plan["endpoint"], "-s", plan["supervisor"], "--n-cpu", str(plan["cores"])]
    chunks = importlib.import_module(f"{__package__}.mars_chunks")
    remove_afterwards([f"/dev/shm/{chunks.PREFIX}*"])
    # In this process, which may have xorbits already.
    importlib.import_module("xorbits.worker").main([*options, "--load-modules", chunks.__name__, *_logging()])
    raise RuntimeError("Mars's worker has stopped. Its output is above.")


def _plan() -> dict[str, Any]:
    return dict(json.loads(os.environ[PLAN_VARIABLE]))


def _require_xorbits() -> None:
    if importlib.util.find_spec("xorbits") is None:
        raise ModuleNotFoundError("No module named 'xorbits'", name="xorbits")


def _keep_socket_paths_short() -> None:
    """Mars's processes meet at sockets below the home folder."""
    if len(os.fsencode(os.environ.get("XOSCAR_DIR") or os.path.expanduser("~"))) <= _LONGEST_HOME:
        return
    link = os.environ["XOSCAR_DIR"] = f"/tmp/k8strain-{os.urandom(8).hex()}"
    os.symlink(seat().scratch, link)
    remove_afterwards([link])
    if preloaded := sys.modules.get("xoscar.backends.communication.socket"):
        vars(preloaded)["XOSCAR_UNIX_SOCKET_DIR"] = f"{link}/.xoscar/socket"


@functools.cache  # an interrupted wait is taken up again by the next cell
def _supervisor() -> HelperProcess:
    options = ["-e", _plan()["supervisor"], "-w", os.environ["MASTER_PORT"], "--n-process", "0", *_logging()]
    return HelperProcess("Mars's supervisor", [sys.executable, "-m", "xorbits.supervisor", *options])


def _logging() -> list[str]:
    logs = os.path.join(seat().scratch, "logs")
    os.makedirs(logs, exist_ok=True)
    return ["--log-dir", logs, "--log-level", "error"]


def _ready_workers() -> int:
    import urllib.request

    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(os.environ["MARS_ADDRESS"] + "/api/cluster/nodes?role=1", timeout=_ANSWER_SECONDS) as answer:
            return len(json.load(answer)["nodes"])
    except OSError:
        return 0
