"""The kind of job that Kubeflow's v1 and KubeDL each have for a framework."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Kind:
    name: str
    table: str  # the key of its replica specs
    container: str  # the name that its operator demands
    port: str | None  # the name of the port that its operator adds, if there is none
    variables: tuple[str, ...]  # which its operator sets, for a layout that is not ours
    lead: str | None = None  # a type that the first pod must have, and no other may
    types: Mapping[str, str] = field(default_factory=dict)  # by role; the rest are Workers
    fields: Mapping[str, Any] = field(default_factory=dict)


def _tf_job(evaluator: str) -> Kind:
    """It has a type for every role, and adds no container, so it can stand in for any other kind."""
    types = {"master": "Chief", "chief": "Chief", "ps": "PS", "evaluator": evaluator}
    # Or else the job would count as finished, and its TTL begin, when the first worker's agent had ended.
    fields = {"successPolicy": "AllWorkers"}
    return Kind("TFJob", "tfReplicaSpecs", "tensorflow", "tfjob-port", ("TF_CONFIG",), types=types, fields=fields)


LAUNCHER = "Launcher"
KUBEFLOW_FALLBACK = _tf_job(evaluator="Evaluator")
# Workers only. A Master would bring each an init container that is slow, and fails Pod Security `restricted`.
KUBEFLOW_DEFAULT = Kind(
    "PyTorchJob", "pytorchReplicaSpecs", "pytorch", "pytorchjob-port", ("PET_NNODES", "PET_NPROC_PER_NODE")
)
KUBEFLOW_KINDS = {
    "tensorflow": KUBEFLOW_FALLBACK,
    "mxnet": KUBEFLOW_FALLBACK,  # MXJob is no more, and this has the same roles
    "xgboost": Kind(
        "XGBoostJob", "xgbReplicaSpecs", "xgboost", "xgboostjob-port", ("WORKER_PORT", "WORKER_ADDRS"), lead="Master"
    ),
    "jax": Kind(
        "JAXJob",
        "jaxReplicaSpecs",
        "jax",
        "jaxjob-port",
        ("COORDINATOR_ADDRESS", "COORDINATOR_PORT", "NUM_PROCESSES", "PROCESS_ID"),
    ),
    "mpi": Kind(
        "MPIJob",
        "mpiReplicaSpecs",
        "mpi",
        None,
        (
            "OMPI_MCA_plm_rsh_agent",
            "OMPI_MCA_orte_default_hostfile",
            "I_MPI_HYDRA_BOOTSTRAP",
            "I_MPI_HYDRA_BOOTSTRAP_EXEC",
        ),
        lead=LAUNCHER,
    ),
}

KUBEDL_FALLBACK = _tf_job(evaluator="Master")  # KubeDL makes no pod for an Evaluator
# KubeDL makes a type's pods only when those of the types before it run, which a gang's never would.
KUBEDL_GANG = replace(KUBEDL_FALLBACK, types={})
KUBEDL_KINDS = {
    "pytorch": Kind("PyTorchJob", "pytorchReplicaSpecs", "pytorch", "pytorchjob-port", (), lead="Master"),
    "xgboost": Kind("XGBoostJob", "xgbReplicaSpecs", "xgboostjob", "xgboostjob-port", (), lead="Master"),
    "mars": Kind(
        "MarsJob",
        "marsReplicaSpecs",
        "mars",
        "mars-port",
        ("MARS_CLUSTER_DETAIL", "MARS_CPU_TOTAL", "MARS_MEMORY_TOTAL", "MARS_BIND_PORT", "MARS_CPU_USE_PROCESS_STAT"),
        types={"master": "Scheduler"},
    ),
}
