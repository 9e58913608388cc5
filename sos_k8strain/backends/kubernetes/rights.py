"""The rights that this back end uses. A test holds deploy/role.yaml to this table."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from sos_k8strain.kube.api import Api


class Right(NamedTuple):
    verb: str
    group: str
    resource: str
    purpose: str

    def __str__(self) -> str:
        return f"{self.verb} {self.resource}"


RIGHTS = (
    Right("create", "batch", "jobs", "start pods"),
    Right("patch", "batch", "jobs", "lift their start-up deadline"),
    Right("delete", "batch", "jobs", "release pods"),
    Right("list", "", "pods", "follow pods"),
    Right("list", "", "events", "say why pods are waiting"),
    # A WebSocket opens with a GET, and newer API servers also treat it as the POST that it stands for.
    Right("get", "", "pods/portforward", "talk to pods"),
    Right("create", "", "pods/portforward", "talk to pods"),
    Right("create", "", "configmaps", "ship the agent and keep a run's code"),
    Right("patch", "", "configmaps", "add a run's later cells"),
    Right("create", "", "secrets", "give the agent its token"),
)


def missing_rights(api: Api) -> list[Right]:
    api.credentials()  # first, so that a failing sign-in plugin runs once
    with ThreadPoolExecutor(max_workers=4) as threads:
        allowed = list(threads.map(lambda right: api.allows(right.verb, right.group, right.resource), RIGHTS))
    return [right for right, held in zip(RIGHTS, allowed, strict=True) if not held]


def remedy(namespace: str) -> str:
    return (
        f"Ask an administrator to run `kubectl apply -n {namespace} -f deploy/role.yaml` in sos-k8strain's source, "
        f"and `kubectl create rolebinding NAME -n {namespace} --role k8strain --user YOU`. "
        "Or choose another %namespace=."
    )
