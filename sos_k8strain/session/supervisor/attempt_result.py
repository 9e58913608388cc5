"""What the end of an attempt means for a supervised run. Whoever was following it writes that down."""

from collections.abc import Mapping
from typing import Any

from sos_k8strain.core.errors import Interrupted, K8sTrainError
from sos_k8strain.core.job_status import STARTING, STOPPED, SUCCEEDED, JobStatus
from sos_k8strain.history.redaction import Redactor


def verdict(
    standing: JobStatus, error: K8sTrainError | None, fault: str | None, results: Mapping[str, Any], redactor: Redactor
) -> JobStatus:
    if fault and standing.may_retry:
        again = standing.but(phase=STARTING, attempt=standing.attempt + 1, fault=redactor(fault))
        return again.but(message=again.restart_note)
    if isinstance(error, Interrupted):
        return standing.but(phase=STOPPED, message="It was interrupted.", results=results)
    if error:
        return standing.failed_with(error, redactor).but(results=results)
    return standing.but(phase=SUCCEEDED, message="", results=results)
