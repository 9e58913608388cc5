"""What the agent can tell the kernel about the machine that it is on."""

from __future__ import annotations

import contextlib
import os
import random
import socket

# Below the range for outgoing connections, one of which could take the port before the lead binds it.
_PORTS = range(20000, 30000)
_CPU_QUOTAS = (
    ("/sys/fs/cgroup/cpu.max",),
    ("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "/sys/fs/cgroup/cpu/cpu.cfs_period_us"),
)


def free_port() -> int:
    for port in random.sample(_PORTS, 100):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("", port))
            return port
    raise OSError(f"no free port between {_PORTS.start} and {_PORTS.stop}")


def usable_cpus() -> float:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in _CPU_QUOTAS:
        with contextlib.suppress(OSError, ValueError):
            quota, period = map(int, " ".join(map(_read, files)).split())
            if quota > 0:
                return min(cpus, quota / period)
    return cpus


def identity() -> str:
    """The same for pods that share CPUs, also where several nodes are one machine, as with kind."""
    try:
        return _read("/proc/sys/kernel/random/boot_id").strip()
    except OSError:
        return socket.gethostname()


def _read(path: str) -> str:
    with open(path) as file:
        return file.read()
