"""The `kubeflow` back end: Kubeflow's Training Operator (v1) makes the pods."""

from sos_k8strain.backends.kubernetes import addons, gangs, manifests
from sos_k8strain.backends.kubernetes.backend import KubernetesBackend
from sos_k8strain.backends.kubernetes.replica_groups import ReplicaGroup
from sos_k8strain.backends.kubernetes.workload import PodController, Workload
from sos_k8strain.backends.operators import replica_jobs
from sos_k8strain.core.spec import RunSpec
from sos_k8strain.frameworks.job_kinds import KUBEFLOW_DEFAULT, KUBEFLOW_FALLBACK, KUBEFLOW_KINDS, LAUNCHER


def plan_kubeflow(spec: RunSpec, pool: str) -> Workload:
    own = KUBEFLOW_KINDS.get(spec.framework, KUBEFLOW_DEFAULT)
    kind = own if replica_jobs.fits(own, spec.roles) else KUBEFLOW_FALLBACK
    gang = gangs.plan_gang(
        spec, pool, [_with_launcher_token(group) for group in replica_jobs.form_groups(spec, pool, kind)]
    )
    policy = replica_jobs.expiry(spec) | gang.suspension
    if spec.gang == "volcano" and spec.queue:
        policy["schedulingPolicy"] = {"queue": spec.queue}  # for an operator that forms gangs itself
    fields = {**replica_jobs.replica_table(kind, gang.groups), "runPolicy": policy}
    job = manifests.custom(addons.KUBEFLOW.api_version, kind.name, pool, pool, fields, gang.job_labels)
    caveats = [] if kind is own else [f"Its roles differ in resources, so it is a {kind.name} and no {own.name}."]
    if kind.port and any(group.is_on_host_network and len(group.pods) > 1 for group in gang.groups):
        caveats.append(f"On the host's network, a {kind.name}'s pods of one type need a node each.")
    return Workload(
        "kubeflow",
        [manifests.owner_job(spec, pool), *gang.objects, job],
        [PodController(pool, group.pods) for group in gang.groups],
        managed_job=job,
        operator=addons.KUBEFLOW,
        caveats=caveats,
    )


def _with_launcher_token(group: ReplicaGroup) -> ReplicaGroup:
    """The launcher's init container, which the operator always adds, asks the API server about the workers."""
    return group.with_patch({"spec": {"automountServiceAccountToken": True}}) if group.name == LAUNCHER else group


class KubeflowBackend(KubernetesBackend):
    plan = staticmethod(plan_kubeflow)
