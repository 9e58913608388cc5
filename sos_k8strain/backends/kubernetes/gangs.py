"""Schedulers that start all of a pool's pods or none. Each says how to mark the pods, and what else to create."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sos_k8strain.backends.kubernetes import addons, manifests
from sos_k8strain.backends.kubernetes.addons import Addon
from sos_k8strain.backends.kubernetes.replica_groups import Crew
from sos_k8strain.core.json_object import Json
from sos_k8strain.core.spec import RunSpec


class Petition(NamedTuple):
    pool: str
    queue: str | None
    crews: Sequence[Crew]

    @property
    def name(self) -> str:
        """Not the pool's own, which an operator that forms gangs itself would give to its PodGroup."""
        return f"{self.pool}-gang"

    @property
    def size(self) -> int:
        return sum(len(crew.pods) for crew in self.crews)


@dataclass(frozen=True)
class Gang:
    addon: Addon | None = None
    scheduler: str | None = None  # unless the site's patch names another
    pod_marks: Callable[[Petition, Crew], Json] = lambda petition, crew: {}  # for each pod's metadata
    group: Callable[[Petition], Json] | None = None  # the spec of a PodGroup
    # With these on it, the job is made suspended, and is resumed when its turn comes.
    job_labels: Callable[[Petition], dict[str, str]] | None = None
    has_queues: bool = True


def _volcano_marks(petition: Petition, crew: Crew) -> Json:
    return {"annotations": {"scheduling.k8s.io/group-name": petition.name, "volcano.sh/task-spec": crew.name.lower()}}


def _yunikorn_marks(petition: Petition, crew: Crew) -> Json:
    annotations = {
        "yunikorn.apache.org/task-group-name": crew.name.lower(),
        "yunikorn.apache.org/task-groups": json.dumps([_task_group(each) for each in petition.crews]),
        # The default style gives up on the gang after a time, and starts the pods one by one.
        "yunikorn.apache.org/schedulingPolicyParameters": "gangSchedulingStyle=Hard",
    }
    queue = {"queue": petition.queue} if petition.queue else {}
    return {"labels": {"applicationId": petition.name, **queue}, "annotations": annotations}


def _task_group(crew: Crew) -> Json:
    """YuniKorn holds room with stand-in pods, which must be placed as the real ones would be."""
    pod = crew.template["spec"]
    resources = pod["containers"][0].get("resources", {})
    placement = {key: pod[key] for key in ("nodeSelector", "tolerations", "affinity") if key in pod}
    requests = resources.get("limits", {}) | resources.get("requests", {})
    return {"name": crew.name.lower(), "minMember": len(crew.pods), "minResource": requests, **placement}


GANGS = {
    "volcano": Gang(
        addons.VOLCANO,
        "volcano",
        _volcano_marks,
        group=lambda petition: {"minMember": petition.size, "queue": petition.queue or "default"},
    ),
    "coscheduling": Gang(
        addons.COSCHEDULING,
        "scheduler-plugins-scheduler",
        lambda petition, _: {"labels": {"scheduling.x-k8s.io/pod-group": petition.name}},
        group=lambda petition: {"minMember": petition.size},
        has_queues=False,
    ),
    "yunikorn": Gang(None, "yunikorn", _yunikorn_marks),
    "kueue": Gang(addons.KUEUE, job_labels=lambda petition: {"kueue.x-k8s.io/queue-name": petition.queue or "default"}),
}


class Enlistment(NamedTuple):
    crews: list[Crew]
    objects: list[Json]
    job_labels: dict[str, str]

    @property
    def suspension(self) -> Json:
        return {"suspend": True} if self.job_labels else {}


def gang_of(spec: RunSpec) -> Gang:
    return GANGS[spec.gang] if spec.gang else Gang(has_queues=False)


def enlist(spec: RunSpec, pool: str, crews: Sequence[Crew]) -> Enlistment:
    gang, petition = gang_of(spec), Petition(pool, spec.queue, crews)
    marked = [crew.with_patch({"metadata": gang.pod_marks(petition, crew)}) for crew in crews]
    if gang.scheduler:
        names = (crew.template["spec"].get("schedulerName", gang.scheduler) for crew in crews)
        marked = [crew.with_patch({"spec": {"schedulerName": name}}) for crew, name in zip(marked, names, strict=True)]
    objects = []
    if gang.addon and gang.group:
        objects = [manifests.custom(gang.addon.api_version, "PodGroup", petition.name, pool, gang.group(petition))]
    return Enlistment(marked, objects, gang.job_labels(petition) if gang.job_labels else {})


def caveats(spec: RunSpec) -> list[str]:
    if not spec.queue or gang_of(spec).has_queues:
        return []
    return [f"queue has no effect {f'under {spec.gang}, which has none' if spec.gang else 'without %gang'}."]
