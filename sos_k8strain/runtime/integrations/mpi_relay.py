"""What mpiexec starts in place of ssh and of the user's program. Each posts what it was given, and then only lives."""

from __future__ import annotations

import json
import os
import time

from ..peers.rendezvous import RendezvousStore

PLAN_VARIABLE = "_K8STRAIN_MPI"
_LAUNCHERS_PREFIXES = ("PMI_", "PMIX_", "OMPI_", "OPAL_", "PRTE_", "HYDRA_", "MPI_", "MPIR_", "I_MPI_")


def hosts() -> dict[str, int]:
    """How many ranks each address has, in rank order."""
    return dict(json.loads(os.environ[PLAN_VARIABLE])["hosts"])


def rendezvous_store() -> RendezvousStore:
    return RendezvousStore(next(iter(hosts())), json.loads(os.environ[PLAN_VARIABLE])["port"])


def main(arguments: list[str]) -> None:
    parent = os.getppid()
    if arguments[0] == "store":  # not a thread of the lead, which MPI_Init would keep from running
        rendezvous_store().serve()
    elif arguments[0] == "shell":
        at = next(index for index, word in enumerate(arguments) if word in hosts())
        rendezvous_store().post(f"daemon {arguments[at]}", " ".join(arguments[at + 1 :]))
    else:
        variables = {name: value for name, value in os.environ.items() if name.startswith(_LAUNCHERS_PREFIXES)}
        rendezvous_store().post(f"rank {variables.get('OMPI_COMM_WORLD_RANK') or variables['PMI_ID']}", variables)
    while os.getppid() == parent:  # the launcher would end the job with us
        time.sleep(1)
