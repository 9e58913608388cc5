"""What makes a pool's pods, as a pure function of the spec. Each back end on a cluster has a planner of its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sos_k8strain.backends.kubernetes import gangs, manifests, replica_groups
from sos_k8strain.backends.kubernetes.addons import Addon
from sos_k8strain.core.json_object import Json
from sos_k8strain.core.spec import RunSpec


class Maker(NamedTuple):
    """The object whose events say why these pods have not been made."""

    name: str
    pods: Sequence[str]


@dataclass(frozen=True)
class Workload:
    """Planning never fails, since a pool is also located only to be removed."""

    backend: str
    objects: Sequence[Json]  # the first is a Job, which owns all else
    makers: Sequence[Maker]
    delegate: Json | None = None  # the object that another controller acts on; the first is then only its keeper
    anchor: Json | None = None  # an object that must outlast the delegate, and so owns it in the keeper's place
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
    enlisted = gangs.enlist(spec, pool, replica_groups.form_crews(spec, pool, replica_groups.by_role(spec)))
    jobs = [
        manifests.job(spec, role, pool, crew.template) for role, crew in zip(spec.roles, enlisted.crews, strict=True)
    ]
    makers = [Maker(manifests.job_name(pool, role.name), role.pods) for role in spec.roles]
    return Workload("kubernetes", [*jobs, *enlisted.objects], makers)


def _plan_suspended_job(spec: RunSpec, pool: str) -> Workload:
    """A queue admits each Job by itself, so a gang has to be one Job."""
    members = replica_groups.members_of(spec.roles)
    enlisted = gangs.enlist(spec, pool, replica_groups.form_crews(spec, pool, {"pods": members}))
    name, (crew,) = manifests.job_name(pool, "pods"), enlisted.crews
    fields = manifests.indexed(len(crew.pods), crew.template, spec.ttl) | enlisted.suspension
    job = manifests.custom("batch/v1", "Job", name, pool, fields, enlisted.job_labels)
    refusal = (
        f"Under %gang={spec.gang} all roles share one Job, so they need the same resources. "
        "Put those on a line of their own, or write %backend=kubeflow or %backend=trainer."
    )
    return Workload(
        "kubernetes",
        [manifests.keeper(spec, pool), *enlisted.objects, job],
        [Maker(name, crew.pods)],
        delegate=job,
        refusal="" if replica_groups.are_alike(members) else refusal,
    )
