"""Joins warm ranks into MPI_COMM_WORLD with the image's own launcher, and no ssh.

The lead runs mpiexec. Its remote shell is a relay, which hands the daemon's command to the first rank of that pod. Its
program is a relay too, which hands its variables to a rank. With them, that rank takes the relay's place in the job.
"""

from __future__ import annotations

import codecs
import contextlib
import functools
import glob
import itertools
import os
import re
import shlex
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

from ..peers.rendezvous import FAILURE, RendezvousStore
from ..rank import serving
from ..rank.import_hooks import after_import, before_import
from ..rank.reporting import seat
from ..system.trees import write_text
from . import mpi_relay
from .helper_processes import HelperProcess, remove_afterwards

_RELAY = (sys.executable, "-S", str(Path(__file__).parents[1] / "boot.py"), "mpi_relay")
_ADVICE = "Add %packages=mpi4py mpich to the header, or name an image that has MPICH or Open MPI with %image=."
_VERSION_SECONDS = 60.0


def install() -> None:
    if seat().rank == 0:
        HelperProcess("the rendezvous store", [*_RELAY, "store"])
    before_import("mpi4py.MPI", _join)
    after_import("mpi4py.MPI", _settle)


def _join() -> None:
    store, launcher = mpi_relay.rendezvous_store(), _find_launcher()
    # pip puts the library beside the launcher, where mpi4py looks only if that is Python's own folder.
    for library in sorted(glob.glob(glob.escape(str(Path(launcher).parents[1])) + "/lib/libmpi.so.*"))[:1]:
        os.environ.setdefault("MPI4PY_LIBMPI", library)
    _start_this_host(launcher)
    variables = store.read(f"rank {seat().rank}", "every pod's first rank to import mpi4py.MPI")
    if "PMI_PORT" in variables:  # the host's name need not resolve
        variables["PMI_PORT"] = "127.0.0.1:" + variables["PMI_PORT"].rpartition(":")[2]
    os.environ.update(variables)


def _settle(mpi: Any) -> None:
    """A library that does not know the launcher's protocol runs alone, and at most warns."""
    _tend(mpi)
    if mpi.Is_initialized() and (mpi.COMM_WORLD.size, mpi.COMM_WORLD.rank) != (seat().world_size, seat().rank):
        library = mpi.Get_library_version().strip("\0").splitlines()[0][:60]
        raise RuntimeError(
            f"MPI made this rank {mpi.COMM_WORLD.rank} of {mpi.COMM_WORLD.size}, and not {seat().rank} of "
            f"{seat().world_size}: mpi4py has loaded {library}, and {_find_launcher()} belongs to another MPI. "
            "Install only the one that mpi4py was built for."
        )


def _tend(mpi: Any) -> None:
    """Does what MPI_Finalize would, which waits for every rank and so is never called."""
    # What a rank sent in its cell's last line may leave only during a later call.
    serving.idle_tasks.append(lambda: mpi.Is_initialized() and not mpi.Is_finalized() and mpi.COMM_WORLD.Iprobe())
    with contextlib.suppress(OSError), open("/proc/self/maps") as maps:
        if paths := set(re.findall(r"/dev/shm/(?:mpich|sm_segment|vader_segment)\S+$", maps.read(), re.MULTILINE)):
            remove_afterwards(sorted(paths))


def _find_launcher() -> str:
    """One that was installed with mpi4py comes first, because it must belong to the library that mpi4py loads."""
    beside = [str(folder / "bin") for folder in list(Path(str(sys.modules["mpi4py"].__file__)).parents)[1:5]]
    folders = [os.path.dirname(seat().pip), *beside, os.environ.get("PATH", os.defpath)]
    if launcher := shutil.which("mpiexec", path=os.pathsep.join(folders)):
        return launcher
    raise RuntimeError(f"mpi4py is there, but no MPI: mpiexec cannot be found. {_ADVICE}")


@functools.cache  # an interrupted import may be tried again
def _start_this_host(launcher: str) -> None:
    store, hosts = mpi_relay.rendezvous_store(), mpi_relay.hosts()
    host_led_by = dict(zip(itertools.accumulate([0, *hosts.values()]), hosts))
    if seat().rank == 0:
        helper = _launch(launcher, hosts)
    elif host := host_led_by.get(seat().rank):
        command = store.read(f"daemon {host}", "rank 0 to import mpi4py.MPI")
        path = os.pathsep.join([os.path.dirname(launcher), os.environ.get("PATH", os.defpath)])
        helper = HelperProcess(
            f"MPI's daemon on {host}", ["/bin/sh", "-c", command], {"PATH": path, "TMPDIR": seat().scratch}
        )
    else:
        return
    # This runs under the import lock, so the thread must import nothing, and a first connection loads this codec.
    codecs.lookup("idna")
    threading.Thread(target=_post_failure, args=(helper, store), name="k8strain-mpi", daemon=True).start()


def _launch(launcher: str, hosts: dict[str, int]) -> HelperProcess:
    shell = os.path.join(seat().scratch, "remote-shell")
    write_text(shell, f'#!/bin/sh\nexec {shlex.join(_RELAY)} shell "$@"\n', 0o755)
    slots = ",".join(f"{address}:{count}" for address, count in hosts.items())
    told = subprocess.run([launcher, "--version"], capture_output=True, text=True, timeout=_VERSION_SECONDS)
    version = (told.stdout + told.stderr).strip()
    environ = {"TMPDIR": seat().scratch}
    if "HYDRA" in version:
        options = ["-hosts", slots, "-localhost", next(iter(hosts)), "-launcher", "rsh", "-launcher-exec", shell]
        options += ["-pmi-port", "-genvnone"]  # a descriptor could not be handed on, and each pod has its variables
    elif "Open MPI" in version or "OpenRTE" in version:
        options = ["--host", slots, "--bind-to", "none", "--allow-run-as-root", "--leave-session-attached"]
        for prefix in ("OMPI_MCA_plm_rsh", "PRTE_MCA_plm_ssh"):  # versions 4 and 5
            environ |= {f"{prefix}_agent": shell, f"{prefix}_no_tree_spawn": "1"}
            environ[f"{prefix}_num_concurrent"] = str(len(hosts))  # attached sessions beyond this many are refused
    else:
        raise RuntimeError(f"{launcher} is neither MPICH's nor Open MPI's. It says {version[:200]!r}. {_ADVICE}")
    command = [launcher, *options, "-wdir", "/", "-n", str(seat().world_size), *_RELAY, "rank"]
    return HelperProcess("mpiexec", command, environ)


def _post_failure(helper: HelperProcess, store: RendezvousStore) -> None:
    if failure := helper.failure(wait=True):
        store.post(FAILURE, f"{failure}\nIf this MPI cannot be fixed, use another. {_ADVICE}")
