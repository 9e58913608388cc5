"""The SoS kernel, as `k8strain run` starts it."""

import atexit
import gc

from sos_k8strain.language.sos_internals import launch_on_loopback

if __name__ == "__main__":
    atexit.register(gc.freeze)  # for a quicker exit, as in our own kernel
    launch_on_loopback()
