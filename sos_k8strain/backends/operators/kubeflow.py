"""The `kubeflow` back end: Kubeflow's Training Operator (v1) makes the pods."""

from sos_k8strain.backends.kubernetes import addons, gangs, manifests
from sos_k8strain.backends.kubernetes.backend import KubernetesBackend
from sos_k8strain.backends.kubernetes.replica_groups import Crew
from sos_k8strain.backends.kubernetes.workload import Maker, Workload
from sos_k8strain.backends.operators import replica_jobs
from sos_k8strain.core.spec import RunSpec
from sos_k8strain.frameworks.job_kinds import KUBEFLOW_DEFAULT, KUBEFLOW_KINDS, KUBEFLOW_STAND_IN, LAUNCHER


def plan_kubeflow(spec: RunSpec, pool: str) -> Workload:
    own = KUBEFLOW_KINDS.get(spec.framework, KUBEFLOW_DEFAULT)
    kind = own if replica_jobs.fits(own, spec.roles) else KUBEFLOW_STAND_IN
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
    return crew.with_patch({"spec": {"automountServiceAccountToken": True}}) if crew.name == LAUNCHER else crew


class KubeflowBackend(KubernetesBackend):
    plan = staticmethod(plan_kubeflow)
