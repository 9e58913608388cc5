"""Tells which of TensorFlow's ranks serve. A worker does under ParameterServerStrategy, as only its code shows."""

from __future__ import annotations

import functools
import os
import threading
from typing import Any

from ..rank.import_hooks import after_import
from ..rank.serving import ready


def install() -> None:
    after_import("tensorflow.python.training.server_lib", functools.partial(_watch_servers, os.getpid()))


def _watch_servers(rank_pid: int, server_lib: Any) -> None:
    start, join = server_lib.Server.start, server_lib.Server.join

    @functools.wraps(start)
    def start_and_tell(server: Any) -> None:
        start(server)
        if os.environ.get("ROLE_NAME") == "ps":
            ready()

    @functools.wraps(join)
    def tell_and_join(server: Any) -> None:
        if threading.current_thread() is threading.main_thread() and os.getpid() == rank_pid:
            ready()  # it never returns
        join(server)

    server_lib.Server.start, server_lib.Server.join = start_and_tell, tell_and_join
