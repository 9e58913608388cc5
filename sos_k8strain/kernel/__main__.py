"""What the kernelspec runs."""

import os
import sys


def main() -> None:
    # `python -m` puts the notebook's folder first, where a file such as queue.py would break the kernel.
    if sys.path[0] == os.getcwd():
        del sys.path[0]

    from ipykernel.kernelapp import IPKernelApp

    from sos_k8strain.kernel.kernel import K8sTrainKernel

    # SoS shows a subkernel's own stderr in the cell, so warnings would be noise and a captured line would show twice.
    IPKernelApp.launch_instance(kernel_class=K8sTrainKernel, log_level="ERROR", capture_fd_output=False)


if __name__ == "__main__":
    main()
