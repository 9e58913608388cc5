"""The rights that this back end uses. A test holds deploy/role.yaml to this table."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from sos_k8strain.core import phrases
from sos_k8strain.core.errors import ClusterError
from sos_k8strain.kube.api import Api


class Right(NamedTuple):
    verb: str
    group: str
    resource: str
    purpose: str
    to_start: bool = True  # the others are for runs whose kernel has gone

    def __str__(self) -> str:
        return f"{self.verb} {self.resource}"


RIGHTS = (
    Right("create", "batch", "jobs", "start pods"),
    Right("patch", "batch", "jobs", "resume them, and lift their start-up deadline"),
    Right("delete", "batch", "jobs", "release pods"),
    Right("list", "", "pods", "follow pods"),
    Right("list", "", "events", "say why pods are waiting"),
    # A WebSocket opens with a GET, and newer API servers also treat it as the POST that it stands for.
    Right("get", "", "pods/portforward", "talk to pods"),
    Right("create", "", "pods/portforward", "talk to pods"),
    Right("create", "", "configmaps", "ship the agent and keep a run's code"),
    Right("patch", "", "configmaps", "add a run's later cells"),
    Right("create", "", "secrets", "give the agent its token"),
    Right("list", "", "configmaps", "find runs again", to_start=False),
    Right("get", "", "secrets", "attach to them", to_start=False),
    Right("get", "", "pods/log", "read their logs and results", to_start=False),
)


def missing_rights(api: Api, rights: Sequence[Right] = RIGHTS) -> list[Right]:
    api.credentials()  # first, so that a failing sign-in plugin runs once
    with ThreadPoolExecutor(max_workers=4) as threads:
        allowed = list(threads.map(lambda right: api.allows(right.verb, right.group, right.resource), rights))
    return [right for right, held in zip(rights, allowed, strict=True) if not held]


def require(api: Api, *, to_start: bool) -> None:
    if missing := missing_rights(api, [right for right in RIGHTS if right.to_start == to_start]):
        namespace = api.target.namespace
        lacking = phrases.listing(map(str, missing), "or", most=len(RIGHTS))
        purpose = "" if to_start else ", so a detached run could not be reached again"
        raise ClusterError(f"In namespace {namespace} you may not {lacking}{purpose}. {remedy(namespace)}")


def remedy(namespace: str) -> str:
    return (
        f"Ask an administrator to run `kubectl apply -n {namespace} -f deploy/role.yaml` in sos-k8strain's source, "
        f"and `kubectl create rolebinding NAME -n {namespace} --role k8strain --user YOU`. "
        "Or choose another %namespace=."
    )
