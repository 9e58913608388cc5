"""What the end of an attempt means for a supervised run. Whoever was following it writes that down."""

from collections.abc import Mapping
from typing import Any

from sos_k8strain.core.errors import K8sTrainError
from sos_k8strain.core.job_status import JobStatus, phase_of
from sos_k8strain.core.lifecycle import Outcome, RunState, Status
from sos_k8strain.history.redaction import Redactor


def after_attempt(
    status: JobStatus, error: K8sTrainError | None, fault: str | None, results: Mapping[str, Any], redactor: Redactor
) -> JobStatus:
    if fault and status.may_retry:
        phase = phase_of(Status(RunState.RESTARTING))
        again = status.but(phase=phase, attempt=status.attempt + 1, fault=redactor(fault))
        return again.but(message=again.restart_note)
    outcome = Outcome.of(error)
    ended = status.but(phase=phase_of(Status(RunState.ENDED, outcome)), results=results)
    if error and outcome is Outcome.FAILED:
        return ended.failed_with(error, redactor)
    return ended.but(message="It was interrupted." if error else "")
