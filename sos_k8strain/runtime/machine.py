"""What the agent can tell the kernel about the machine that it is on."""

from __future__ import annotations

import contextlib
import functools
import os
import random
import socket

# Below the range for outgoing connections, one of which could take the port before the lead binds it.
_PORTS = range(20000, 30000)
_NO_LIMIT = 1 << 60  # cgroup v1 gives a huge number
_CPU_QUOTAS = (
    ("/sys/fs/cgroup/cpu.max",),
    ("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "/sys/fs/cgroup/cpu/cpu.cfs_period_us"),
)


def free_port() -> int:
    return free_ports(1)[0]


def free_ports(count: int) -> list[int]:
    found = []
    for port in random.sample(_PORTS, count + 100):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("", port))
            found.append(port)
        if len(found) == count:
            return found
    raise OSError(f"too few free ports between {_PORTS.start} and {_PORTS.stop}")


def usable_cpus() -> float:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in _CPU_QUOTAS:
        with contextlib.suppress(OSError, ValueError):
            quota, period = map(int, " ".join(map(_read, files)).split())
            if quota > 0:
                return min(cpus, quota / period)
    return cpus


def memory_kills() -> int | None:
    """How many processes of this one's cgroup were killed for lack of memory, where Linux tells."""
    for line in _memory_file("memory.events", "memory.oom_control").splitlines():
        if line.startswith("oom_kill "):
            return int(line.split()[1])
    return None


def memory_limit() -> int | None:
    limit = _memory_file("memory.max", "memory.limit_in_bytes").strip()
    return int(limit) if limit.isdigit() and int(limit) < _NO_LIMIT else None


def _memory_file(in_version_2: str, in_version_1: str) -> str:
    for folder in _memory_folders():
        for name in (in_version_2, in_version_1):
            with contextlib.suppress(OSError):
                return _read(os.path.join(folder, name))
    return ""


@functools.cache
def _memory_folders() -> list[str]:
    """A container sees its own cgroup at the root, whatever path it is told."""
    folders = []
    with contextlib.suppress(OSError):
        for _, controller, path in (line.split(":", 2) for line in _read("/proc/self/cgroup").splitlines()):
            if controller in ("", "memory"):
                folders += [f"/sys/fs/cgroup/{controller}{path}", f"/sys/fs/cgroup/{controller}"]
    return list(filter(os.path.isdir, folders))


def identity() -> str:
    """The same for pods that share CPUs, also where several nodes are one machine, as with kind."""
    try:
        return _read("/proc/sys/kernel/random/boot_id").strip()
    except OSError:
        return socket.gethostname()


def _read(path: str) -> str:
    with open(path) as file:
        return file.read()
