"""What makes a pool's pods, as a pure function of the spec. Each back end on a cluster has a planner of its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sos_k8strain.backends.kubernetes import gangs, manifests, replica_groups
from sos_k8strain.backends.kubernetes.addons import Addon
from sos_k8strain.core.json_object import Json
from sos_k8strain.core.spec import RunSpec


class PodController(NamedTuple):
    """The object whose events say why these pods have not been made."""

    name: str
    pods: Sequence[str]


@dataclass(frozen=True)
class Workload:
    """Planning never fails, since a pool is also located only to be removed."""

    backend: str
    objects: Sequence[Json]  # the first is a Job, which owns all else
    controllers: Sequence[PodController]
    managed_job: Json | None = None  # what an operator or a queue acts on; the first object then has no pods
    managed_job_owner: Json | None = None  # what must outlast that job, and so owns it in the owner Job's place
    operator: Addon | None = None
    refusal: str = ""  # why it cannot be created
    caveats: Sequence[str] = ()

    @property
    def leased(self) -> list[str]:
        """The Jobs that have the start-up deadline."""
        jobs = [each for each in self.objects if each["kind"] == "Job"]
        return [each["metadata"]["name"] for each in jobs if "activeDeadlineSeconds" in each["spec"]]


Planner = Callable[[RunSpec, str], Workload]


def plan_jobs(spec: RunSpec, pool: str) -> Workload:
    if gangs.gang_of(spec).job_labels and spec.roles:
        return _plan_suspended_job(spec, pool)
    gang = gangs.plan_gang(spec, pool, replica_groups.form_groups(spec, pool, replica_groups.by_role(spec)))
    jobs = [
        manifests.job(spec, role, pool, group.template) for role, group in zip(spec.roles, gang.groups, strict=True)
    ]
    controllers = [PodController(manifests.job_name(pool, role.name), role.pods) for role in spec.roles]
    return Workload("kubernetes", [*jobs, *gang.objects], controllers)


def _plan_suspended_job(spec: RunSpec, pool: str) -> Workload:
    """A queue admits each Job by itself, so a gang has to be one Job."""
    members = replica_groups.members_of(spec.roles)
    gang = gangs.plan_gang(spec, pool, replica_groups.form_groups(spec, pool, {"pods": members}))
    name, (group,) = manifests.job_name(pool, "pods"), gang.groups
    fields = manifests.indexed(len(group.pods), group.template, spec.ttl) | gang.suspension
    job = manifests.custom("batch/v1", "Job", name, pool, fields, gang.job_labels)
    refusal = (
        f"Under %gang={spec.gang} all roles share one Job, so they need the same resources. "
        "Put those on a line of their own, or write %backend=kubeflow or %backend=trainer."
    )
    return Workload(
        "kubernetes",
        [manifests.owner_job(spec, pool), *gang.objects, job],
        [PodController(name, group.pods)],
        managed_job=job,
        refusal="" if replica_groups.are_alike(members) else refusal,
    )
