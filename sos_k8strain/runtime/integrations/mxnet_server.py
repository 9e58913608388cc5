"""What MXNet's servers run. Upstream they serve inside `import mxnet`, which a fork server has done already."""

from __future__ import annotations

import importlib
import os
import threading
import traceback

from ..rank.serving import ready


def serve() -> None:
    os.environ["DMLC_ROLE"] = "worker"  # or the import would never return
    serve_in_role = importlib.import_module("mxnet.kvstore.kvstore_server")._init_kvstore_server_module
    if os.environ["ROLE_RANK"] == "0":
        if (scheduler := os.fork()) == 0:
            os.environ["DMLC_ROLE"] = "scheduler"
            try:
                serve_in_role()
            except Exception:
                traceback.print_exc()
                os._exit(1)
            finally:
                os._exit(0)
        threading.Thread(target=_fail_with, args=(scheduler,), daemon=True).start()
    os.environ["DMLC_ROLE"] = "server"
    ready()
    serve_in_role()


def _fail_with(scheduler: int) -> None:
    """Without it, the workers would wait for ever."""
    if code := os.waitstatus_to_exitcode(os.waitpid(scheduler, 0)[1]):
        os.write(2, f"MXNet's scheduler ended with code {code}.\n".encode())
        os._exit(1)
