"""The SoS kernel, as `k8strain run` starts it."""

from sos_k8strain.language.sos_internals import launch_on_loopback

if __name__ == "__main__":
    launch_on_loopback()
