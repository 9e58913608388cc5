"""The kernel's process: how it starts, and how it ends without leaving pods behind."""

import atexit
import gc
import os
import threading
import time

from ipykernel.kernelapp import IPKernelApp

from sos_k8strain.kernel.kernel import K8sTrainKernel

_PARENT_SECONDS = 1.0
_CONTROL_SECONDS = 1.0


class KernelApp(IPKernelApp):
    def init_poller(self) -> None:
        if self.parent_handle > 1:
            self.poller = threading.Thread(target=self._follow_parent, daemon=True)

    def _follow_parent(self) -> None:
        """SoS shuts its subkernels down in turn, and Jupyter ends it after 2.5 s, so our turn may never come."""
        parent = os.getppid()
        while os.getppid() == parent:
            time.sleep(_PARENT_SECONDS)
        try:
            self.kernel.release_unless_busy()
        finally:
            os._exit(1)


def launch() -> None:
    atexit.register(gc.freeze)  # or the exit spends half a second on collecting what is about to go anyway
    # SoS shows a subkernel's own stderr in the cell, so warnings would be noise and a captured line would show twice.
    KernelApp.launch_instance(kernel_class=K8sTrainKernel, log_level="ERROR", capture_fd_output=False)
    # ipykernel closes its output at exit, and hangs if the thread that took the shutdown request still flushes it.
    if control := KernelApp.instance().control_thread:
        control.join(_CONTROL_SECONDS)
