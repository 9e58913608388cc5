"""What the kernelspec runs."""

import os
import sys

if __name__ == "__main__":
    # `python -m` puts the notebook's folder first, where a file such as queue.py would break the kernel.
    if sys.path[0] == os.getcwd():
        del sys.path[0]

    from sos_k8strain.kernel.app import launch

    launch()
