"""What the end of an attempt means for a supervised run. Whoever was following it writes that down."""

import contextlib
import json
import math
from collections.abc import Mapping
from typing import Any

from sos_k8strain.model.errors import Interrupted, K8sTrainError
from sos_k8strain.model.standing import STARTING, STOPPED, SUCCEEDED, Standing
from sos_k8strain.runtime.codec import CodecError, decode
from sos_k8strain.runtime.parcels import Parcel

_MOST_RESULTS = 50
_RESULT_LIMIT = 1024  # characters of JSON
_ENCODED_LIMIT = 4096


def verdict(standing: Standing, error: K8sTrainError | None, fault: str | None, results: Mapping[str, Any]) -> Standing:
    if fault and standing.may_retry:
        again = standing.but(phase=STARTING, attempt=standing.attempt + 1, fault=fault)
        return again.but(message=again.restart_note)
    if isinstance(error, Interrupted):
        return standing.but(phase=STOPPED, message="It was interrupted.", results=results)
    if error:
        return standing.failed_with(error).but(results=results)
    return standing.but(phase=SUCCEEDED, message="", results=results)


def small_results(saved: Mapping[str, Parcel]) -> dict[str, Any]:
    """Numbers, and small containers of them. Never text, which may be a key, for anyone who can list Jobs to read."""
    results: dict[str, Any] = {}
    for name, parcel in saved.items():
        if len(results) < _MOST_RESULTS and len(parcel.data) <= _ENCODED_LIMIT and not name.startswith("_"):
            with contextlib.suppress(CodecError, TypeError, RecursionError):
                if len(json.dumps(value := _numeric(decode(parcel.data, tensors_as_arrays=True)))) <= _RESULT_LIMIT:
                    results[name] = value
    return dict(sorted(results.items()))


def _numeric(value: Any) -> Any:
    """Raises TypeError for anything else."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)  # JSON has no NaN
    if isinstance(value, int) and abs(value) < 1 << 63:
        return value
    if isinstance(value, list | tuple):
        return [_numeric(each) for each in value]
    if isinstance(value, dict) and all(isinstance(key, str | int) for key in value):
        return {str(key): _numeric(each) for key, each in value.items()}
    raise TypeError(type(value))
