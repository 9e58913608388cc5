"""The `kubedl` back end: KubeDL makes the pods."""

from sos_k8strain.backends.kubernetes import addons, gangs, manifests
from sos_k8strain.backends.kubernetes.backend import KubernetesBackend
from sos_k8strain.backends.kubernetes.workload import PodController, Workload
from sos_k8strain.backends.operators import replica_jobs
from sos_k8strain.core.spec import RunSpec
from sos_k8strain.frameworks.job_kinds import KUBEDL_FALLBACK, KUBEDL_GANG, KUBEDL_KINDS, Kind


def plan_kubedl(spec: RunSpec, pool: str) -> Workload:
    own = KUBEDL_KINDS.get(spec.framework, KUBEDL_FALLBACK)
    kind = KUBEDL_GANG if spec.gang else own if replica_jobs.fits(own, spec.roles) else KUBEDL_FALLBACK
    # Its schema is older than native sidecars.
    gang = gangs.plan_gang(spec, pool, replica_jobs.form_groups(spec, pool, kind, native_sidecars=False))
    fields = replica_jobs.replica_table(kind, gang.groups) | replica_jobs.expiry(spec)
    if spec.gang == "volcano" and spec.queue:
        fields["schedulingPolicy"] = {"queue": spec.queue}  # for an operator that forms gangs itself
    job = manifests.custom(addons.KUBEDL.api_version, kind.name, pool, pool, fields)
    if any(group.is_on_host_network for group in gang.groups):
        # KubeDL then reserves another port for each pod, so that a type's pods can share a node.
        job["metadata"]["annotations"] = {"kubedl.io/network-mode": "host"}
    reason = "A gang's pods must be made together" if spec.gang else "Its roles differ in resources"
    return Workload(
        "kubedl",
        [manifests.owner_job(spec, pool), *gang.objects, job],
        [PodController(pool, group.pods) for group in gang.groups],
        managed_job=job,
        operator=addons.KUBEDL,
        refusal=_refusal(spec, kind),
        caveats=[] if kind.name == own.name else [f"{reason}, so it is a {kind.name} and no {own.name}."],
    )


def _refusal(spec: RunSpec, kind: Kind) -> str:
    if gangs.gang_of(spec).job_labels:
        return f"KubeDL's jobs cannot be suspended, as %gang={spec.gang} needs. Choose another %gang or %backend."
    if not replica_jobs.fits(kind, spec.roles):
        return (
            "KubeDL starts one role after another, so a gang's roles become one, and need the same resources. "
            "Put those on a line of their own, or choose another %backend."
        )
    return ""


class KubedlBackend(KubernetesBackend):
    plan = staticmethod(plan_kubedl)
