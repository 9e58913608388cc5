"""Troubles that the test cluster cannot be made to have, in Kubernetes' wording. tests/on_cluster has the rest."""

import pytest

from sos_k8strain.backends.kubernetes.diagnosis import job_delay, pod_delay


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
    assert bool(delay.patience) is may_pass


def test_a_webhook_that_is_down_gets_time_and_a_suspended_job_says_so():
    assert job_delay("worker-0", 1, {"reason": "FailedCreate", "message": 'failed calling webhook "a"'}).patience
    suspended = job_delay("worker-0", 1, {"reason": "Suspended", "message": "Job suspended"})
    assert (suspended.refusal, "Job suspended" in suspended.waiting) == ("", True)
