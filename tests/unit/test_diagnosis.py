"""Troubles that the test cluster cannot be made to have, in Kubernetes' wording. tests/on_cluster has the rest."""

import pytest

from sos_k8strain.backends.kubernetes.diagnosis import exit_from_events, exit_of, job_delay, node_outage, pod_delay
from sos_k8strain.backends.pod_exit import ExitKind


@pytest.mark.parametrize(
    ("reason", "message", "may_pass"),
    [
        ("ErrImagePull", "pull QPS exceeded", True),
        ("ImagePullBackOff", 'Back-off pulling image "a"', True),
        ("ImagePullBackOff", 'Back-off pulling image "a": ErrImagePull: a: not found', False),
        ("CreateContainerConfigError", "failed to sync secret cache: timed out waiting for the condition", True),
        ("CreateContainerConfigError", 'secret "a" not found', False),
    ],
)
def test_a_pod_gets_time_only_for_a_trouble_that_may_pass(reason, message, may_pass):
    metadata = {
        "name": "pod",
        "labels": {"sos-k8strain/role": "worker"},
        "annotations": {"batch.kubernetes.io/job-completion-index": "0"},
    }
    container = {"name": "k8strain", "state": {"waiting": {"reason": reason, "message": message}}}
    delay = pod_delay({"metadata": metadata, "status": {"containerStatuses": [container]}}, lambda: None)
    assert message in delay.refusal
    assert bool(delay.grace_seconds) is may_pass


def test_a_webhook_that_is_down_gets_time_and_a_suspended_job_says_so():
    assert job_delay("worker-0", 1, {"reason": "FailedCreate", "message": 'failed calling webhook "a"'}).grace_seconds
    suspended = job_delay("worker-0", 1, {"reason": "Suspended", "message": "Job suspended"})
    assert (suspended.refusal, "Job suspended" in suspended.waiting) == ("", True)


def test_a_container_that_is_killed_whole_for_memory_names_its_limit():
    """As under cgroup v2. The test cluster's v1 kills the one process."""
    ended = {"name": "k8strain", "state": {"terminated": {"reason": "OOMKilled", "exitCode": 137}}}
    spec = {"containers": [{"name": "k8strain", "resources": {"limits": {"memory": "2Gi"}}}]}
    ended = exit_of({"metadata": {}, "spec": spec, "status": {"containerStatuses": [ended]}})
    assert ended.kind is ExitKind.OUT_OF_MEMORY
    assert str(ended) == "ran out of memory (OOMKilled, at its limit of 2Gi); raise %memory="


@pytest.mark.parametrize(
    ("containers", "words"), [("True", "stopped answering (its node a is NotReady)"), ("False", None)]
)
def test_a_lost_node_is_told_from_a_sidecar_that_is_not_ready(containers, words):
    conditions = [{"type": "Ready", "status": "False"}, {"type": "ContainersReady", "status": containers}]
    outage = node_outage({"spec": {"nodeName": "a"}, "status": {"conditions": conditions}})
    assert (outage and str(outage)) == words


def test_a_pod_that_has_gone_is_explained_by_its_events():
    events = [{"reason": "Killing"}, {"reason": "Preempted", "message": "Preempted by pod a"}]
    assert str(exit_from_events(events)) == "was evicted (Preempted: Preempted by pod a)"
    assert exit_from_events(events[:1]).kind is ExitKind.DELETED
