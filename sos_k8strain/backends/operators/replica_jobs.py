"""Jobs with a table of replica types, as Kubeflow's v1 and KubeDL have them.

The agents tell the ranks their places, so a replica type is only a way to get pods. Each is chosen for what its
operator then leaves alone.
"""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from sos_k8strain.backends.kubernetes import manifests, replica_groups
from sos_k8strain.backends.kubernetes.replica_groups import Members, ReplicaGroup
from sos_k8strain.core.json_object import Json
from sos_k8strain.core.spec import Role, RunSpec
from sos_k8strain.frameworks.job_kinds import Kind

_RESERVED_PORTS = range(33000, 60000)


def fits(kind: Kind, roles: Sequence[Role]) -> bool:
    return all(map(replica_groups.are_alike, _members(kind, roles).values()))


def form_groups(spec: RunSpec, pool: str, kind: Kind, *, native_sidecars: bool = True) -> list[ReplicaGroup]:
    formed = replica_groups.form_groups(spec, pool, _members(kind, spec.roles), native_sidecars=native_sidecars)
    return [replace(group, template=_adapted(group, pool, kind)) for group in formed]


def replica_table(kind: Kind, formed: Sequence[ReplicaGroup]) -> Json:
    # A restarted agent would hold none of the run's state.
    table = {
        group.name: {"replicas": len(group.pods), "restartPolicy": "Never", "template": group.template}
        for group in formed
    }
    return {kind.table: table, **kind.fields}


def expiry(spec: RunSpec) -> Json:
    """Agents end themselves, and ended pods keep their logs. These have no timer, so the owner Job has the deadline."""
    return {"cleanPodPolicy": "None", "ttlSecondsAfterFinished": round(spec.ttl)}


def _members(kind: Kind, roles: Sequence[Role]) -> dict[str, Members]:
    found = defaultdict(list)
    for index, (role, pod) in enumerate(replica_groups.members_of(roles)):
        found[kind.lead if kind.lead and not index else kind.types.get(role.name, "Worker")].append((role, pod))
    return dict(found)


def _adapted(group: ReplicaGroup, pool: str, kind: Kind) -> Json:
    template = manifests.with_pod_uid(group.template)  # the operator gives a lost pod's name to a new one
    ours, *others = template["spec"]["containers"]
    ours = {**ours, "name": kind.container}
    if unwanted := [name for name in kind.variables if all(name != each["name"] for each in ours["env"])]:
        ours["args"] = [*ours["args"], "--unset", *unwanted]
    if kind.port and group.is_on_host_network:
        # Nothing listens there, but the scheduler reserves it on the node. The operator's own is the same for everyone.
        port = _RESERVED_PORTS[zlib.crc32(f"{pool} {group.name}".encode()) % len(_RESERVED_PORTS)]
        ours["ports"] = [*ours.get("ports", []), {"name": kind.port, "containerPort": port}]
    annotations = {**template["metadata"].get("annotations", {}), manifests.CONTAINER_ANNOTATION: kind.container}
    pod = {key: value for key, value in template["spec"].items() if key != "restartPolicy"}  # which draws a warning
    return {
        "metadata": {**template["metadata"], "annotations": annotations},
        "spec": pod | {"containers": [ours, *others]},
    }
