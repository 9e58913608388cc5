"""Schedulers that start all of a pool's pods or none. Each says how to label the pods, and what else to create."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sos_k8strain.backends.kubernetes import addons, manifests
from sos_k8strain.backends.kubernetes.addons import Addon
from sos_k8strain.backends.kubernetes.replica_groups import ReplicaGroup
from sos_k8strain.core.json_object import Json
from sos_k8strain.core.spec import RunSpec


class GangRequest(NamedTuple):
    pool: str
    queue: str | None
    groups: Sequence[ReplicaGroup]

    @property
    def name(self) -> str:
        """Not the pool's own, which an operator that forms gangs itself would give to its PodGroup."""
        return f"{self.pool}-gang"

    @property
    def size(self) -> int:
        return sum(len(group.pods) for group in self.groups)


@dataclass(frozen=True)
class Gang:
    addon: Addon | None = None
    scheduler: str | None = None  # unless the site's patch names another
    pod_metadata: Callable[[GangRequest, ReplicaGroup], Json] = lambda request, group: {}
    pod_group: Callable[[GangRequest], Json] | None = None  # the spec of a PodGroup
    # With these on it, the job is made suspended, and is resumed when its turn comes.
    job_labels: Callable[[GangRequest], dict[str, str]] | None = None
    has_queues: bool = True


def _volcano_metadata(request: GangRequest, group: ReplicaGroup) -> Json:
    return {"annotations": {"scheduling.k8s.io/group-name": request.name, "volcano.sh/task-spec": group.name.lower()}}


def _yunikorn_metadata(request: GangRequest, group: ReplicaGroup) -> Json:
    annotations = {
        "yunikorn.apache.org/task-group-name": group.name.lower(),
        "yunikorn.apache.org/task-groups": json.dumps([_task_group(each) for each in request.groups]),
        # The default style gives up on the gang after a time, and starts the pods one by one.
        "yunikorn.apache.org/schedulingPolicyParameters": "gangSchedulingStyle=Hard",
    }
    queue = {"queue": request.queue} if request.queue else {}
    return {"labels": {"applicationId": request.name, **queue}, "annotations": annotations}


def _task_group(group: ReplicaGroup) -> Json:
    """YuniKorn reserves room with placeholder pods, which must be placed as the real ones would be."""
    pod = group.template["spec"]
    resources = pod["containers"][0].get("resources", {})
    placement = {key: pod[key] for key in ("nodeSelector", "tolerations", "affinity") if key in pod}
    requests = resources.get("limits", {}) | resources.get("requests", {})
    return {"name": group.name.lower(), "minMember": len(group.pods), "minResource": requests, **placement}


GANGS = {
    "volcano": Gang(
        addons.VOLCANO,
        "volcano",
        _volcano_metadata,
        pod_group=lambda request: {"minMember": request.size, "queue": request.queue or "default"},
    ),
    "coscheduling": Gang(
        addons.COSCHEDULING,
        "scheduler-plugins-scheduler",
        lambda request, _: {"labels": {"scheduling.x-k8s.io/pod-group": request.name}},
        pod_group=lambda request: {"minMember": request.size},
        has_queues=False,
    ),
    "yunikorn": Gang(None, "yunikorn", _yunikorn_metadata),
    "kueue": Gang(addons.KUEUE, job_labels=lambda request: {"kueue.x-k8s.io/queue-name": request.queue or "default"}),
}


class GangPlan(NamedTuple):
    groups: list[ReplicaGroup]
    objects: list[Json]
    job_labels: dict[str, str]

    @property
    def suspension(self) -> Json:
        return {"suspend": True} if self.job_labels else {}


def gang_of(spec: RunSpec) -> Gang:
    return GANGS[spec.gang] if spec.gang else Gang(has_queues=False)


def plan_gang(spec: RunSpec, pool: str, groups: Sequence[ReplicaGroup]) -> GangPlan:
    gang, request = gang_of(spec), GangRequest(pool, spec.queue, groups)
    labelled = [group.with_patch({"metadata": gang.pod_metadata(request, group)}) for group in groups]
    if gang.scheduler:
        names = (group.template["spec"].get("schedulerName", gang.scheduler) for group in groups)
        labelled = [
            group.with_patch({"spec": {"schedulerName": name}}) for group, name in zip(labelled, names, strict=True)
        ]
    objects = []
    if gang.addon and gang.pod_group:
        objects = [manifests.custom(gang.addon.api_version, "PodGroup", request.name, pool, gang.pod_group(request))]
    return GangPlan(labelled, objects, gang.job_labels(request) if gang.job_labels else {})


def caveats(spec: RunSpec) -> list[str]:
    if not spec.queue or gang_of(spec).has_queues:
        return []
    return [f"queue has no effect {f'under {spec.gang}, which has none' if spec.gang else 'without %gang'}."]
