"""Pods that are made from one template. Where a kind of job has too few roles, several of ours share one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from sos_k8strain.backends.kubernetes import manifests
from sos_k8strain.backends.kubernetes.merging import merge
from sos_k8strain.core.json_object import Json
from sos_k8strain.core.spec import Role, RunSpec

Members = Sequence[tuple[Role, str]]  # each pod's role and label, in the order of their indexes


@dataclass(frozen=True)
class ReplicaGroup:
    name: str  # the role, as the controller of the pods knows it
    pods: tuple[str, ...]
    template: Json

    @property
    def is_on_host_network(self) -> bool:
        """By the header, or by the site's patch."""
        return bool(self.template["spec"].get("hostNetwork"))

    def with_patch(self, patch: Json) -> "ReplicaGroup":
        return replace(self, template=merge(self.template, patch))


def members_of(roles: Sequence[Role]) -> Members:
    return [(role, pod) for role in roles for pod in role.pods]


def are_alike(members: Members) -> bool:
    return all(role.resources == members[0][0].resources for role, _ in members)


def by_role(spec: RunSpec) -> dict[str, Members]:
    return {role.name: members_of([role]) for role in spec.roles}


def form_groups(
    spec: RunSpec, pool: str, members: Mapping[str, Members], *, native_sidecars: bool = True
) -> list[ReplicaGroup]:
    groups = []
    for name, each in members.items():
        lead, pods = each[0][0], tuple(pod for _, pod in each)
        group = ReplicaGroup(name, pods, manifests.pod_template(spec, lead, pool, native_sidecars=native_sidecars))
        if list(pods) != lead.pods:
            group = group.with_patch({"metadata": {"annotations": {manifests.MEMBERS_ANNOTATION: " ".join(pods)}}})
        groups.append(group)
    return groups
