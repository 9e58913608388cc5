"""Creates a Job so that its pods never wait for a ConfigMap or Secret, and nothing is ever without an owner.

A dependent needs its owner's uid, so the owner has to come first. But a pod that precedes its volumes gets FailedMount,
and sits through the kubelet's back-off. So the Job is created paused, and is resumed once its dependents exist.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from sos_k8strain.core.json_object import Json
from sos_k8strain.kube.api import Api


def paused(job: Json) -> Json:
    """Not with `suspend`, which would stop the clock of its deadline, and which queues such as Kueue control."""
    return {**job, "spec": {**job["spec"], "parallelism": 0}}


def resume(api: Api, name: str, parallelism: int) -> Json:
    return api.patch("jobs", name, {"spec": {"parallelism": parallelism}})


def concurrently(requests: Iterable[Callable[[], Json]]) -> list[Json]:
    """Waits for all even if one fails, so that a clean-up comes after every one."""
    with ThreadPoolExecutor(max_workers=4) as threads:
        futures = [threads.submit(request) for request in requests]
    return [future.result() for future in futures]
