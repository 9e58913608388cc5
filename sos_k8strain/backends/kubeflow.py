"""The `kubeflow` back end: Kubeflow's Training Operator (v1) makes the pods."""

from sos_k8strain.backends.kubernetes import addons, gangs, manifests, replica_jobs
from sos_k8strain.backends.kubernetes.backend import KubernetesBackend
from sos_k8strain.backends.kubernetes.crews import Crew
from sos_k8strain.backends.kubernetes.replica_jobs import Kind
from sos_k8strain.backends.kubernetes.workload import Maker, Workload
from sos_k8strain.model.spec import RunSpec

_LAUNCHER = "Launcher"
_TF_JOB = replica_jobs.tf_job(evaluator="Evaluator")
# Workers only. A Master would bring each an init container that is slow, and fails Pod Security `restricted`.
_PYTORCH_JOB = Kind(
    "PyTorchJob", "pytorchReplicaSpecs", "pytorch", "pytorchjob-port", ("PET_NNODES", "PET_NPROC_PER_NODE")
)
_KINDS = {
    "tensorflow": _TF_JOB,
    "mxnet": _TF_JOB,  # MXJob is no more, and this has the same roles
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
        lead=_LAUNCHER,
    ),
}


def plan_kubeflow(spec: RunSpec, pool: str) -> Workload:
    own = _KINDS.get(spec.framework, _PYTORCH_JOB)
    kind = own if own.fits(spec.roles) else _TF_JOB
    enlisted = gangs.enlist(spec, pool, [_as_demanded(crew) for crew in replica_jobs.form_crews(spec, pool, kind)])
    policy = replica_jobs.expiry(spec) | enlisted.suspension
    if spec.gang == "volcano" and spec.queue:
        policy["schedulingPolicy"] = {"queue": spec.queue}  # for an operator that forms gangs itself
    fields = {**replica_jobs.replica_table(kind, enlisted.crews), "runPolicy": policy}
    job = manifests.custom(addons.KUBEFLOW.api_version, kind.name, pool, pool, fields, enlisted.job_labels)
    caveats = [] if kind is own else [f"Its roles differ in resources, so it is a {kind.name} and no {own.name}."]
    if kind.port and any(crew.is_on_host_network and len(crew.pods) > 1 for crew in enlisted.crews):
        caveats.append(f"On the host's network, a {kind.name}'s pods of one type need a node each.")
    return Workload(
        "kubeflow",
        [manifests.keeper(spec, pool), *enlisted.objects, job],
        [Maker(pool, crew.pods) for crew in enlisted.crews],
        delegate=job,
        operator=addons.KUBEFLOW,
        caveats=caveats,
    )


def _as_demanded(crew: Crew) -> Crew:
    """The launcher's init container, which the operator always adds, asks the API server about the workers."""
    return crew.with_patch({"spec": {"automountServiceAccountToken": True}}) if crew.name == _LAUNCHER else crew


class KubeflowBackend(KubernetesBackend):
    plan = staticmethod(plan_kubeflow)
