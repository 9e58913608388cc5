"""The further permissions for supervised runs. A test holds the Roles in deploy/ to these tables."""

import contextlib
from collections.abc import Sequence

from sos_k8strain.backends.kubernetes import permissions
from sos_k8strain.backends.kubernetes.permissions import Permission
from sos_k8strain.backends.supervisor.manifests import GROUP, PLURAL
from sos_k8strain.core import phrases
from sos_k8strain.core.errors import ClusterError
from sos_k8strain.core.finding import Finding
from sos_k8strain.core.spec import RunSpec
from sos_k8strain.kube.api import Api
from sos_k8strain.kube.target import find_target

TO_SUPERVISE = (
    Permission("get", "batch", "jobs", "follow a supervisor", to_start=False),
    Permission("list", "batch", "jobs", "find supervisors", to_start=False),
)
TO_SCHEDULE = (
    Permission("create", "batch", "cronjobs", "make a schedule", to_start=False),
    Permission("list", "batch", "cronjobs", "find schedules", to_start=False),
    Permission("delete", "batch", "cronjobs", "end one", to_start=False),
)
TO_USE_THE_OPERATOR = (
    Permission("create", GROUP, PLURAL, "hand a run to the operator", to_start=False),
    Permission("get", GROUP, PLURAL, "follow it", to_start=False),
    Permission("delete", GROUP, PLURAL, "take it back", to_start=False),
)


def require(api: Api, further: Sequence[Permission]) -> None:
    if missing := permissions.missing_permissions(api, [*permissions.PERMISSIONS, *TO_SUPERVISE, *further]):
        namespace = api.target.namespace
        absent = phrases.listing(map(str, missing), "or")
        raise ClusterError(f"In namespace {namespace} you may not {absent}. {remedy(missing[0], namespace)}")


def findings(spec: RunSpec) -> list[Finding]:
    """For `k8strain doctor`. Other runs do without these."""
    with contextlib.suppress(ClusterError):  # the back end's own check reports it
        return findings_for(
            Api(find_target(spec.context, spec.namespace)), [*TO_SUPERVISE, *TO_SCHEDULE], optional=True
        )
    return []


def findings_for(api: Api, wanted: Sequence[Permission], *, optional: bool = False) -> list[Finding]:
    return [
        Finding(f"You may not {each} (to {each.purpose})", remedy(each, api.target.namespace), optional)
        for each in permissions.missing_permissions(api, wanted)
    ]


def remedy(permission: Permission, namespace: str) -> str:
    if permission not in TO_USE_THE_OPERATOR:
        return permissions.remedy(namespace)
    return (
        f"Ask an administrator to run `kubectl apply -n {namespace} -f deploy/operator-role.yaml`, and to bind the "
        "Role k8strain-operator to you. %backend=kubernetes needs no operator."
    )
