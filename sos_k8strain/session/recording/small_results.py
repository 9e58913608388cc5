"""The numbers among a cell's saved values. Never text, which may be a secret, for whoever can list runs to read."""

import contextlib
import json
import math
from collections.abc import Mapping
from typing import Any

from sos_k8strain.history.redaction import is_secret_name
from sos_k8strain.runtime.codec import CodecError, decode
from sos_k8strain.runtime.codec.variables import EncodedValue

_MOST_RESULTS = 50
_RESULT_LIMIT = 1024  # characters of JSON
ENCODED_LIMIT = 4096


def small_results(saved: Mapping[str, EncodedValue]) -> dict[str, Any]:
    """With small lists and dicts of numbers."""
    results: dict[str, Any] = {}
    for name, encoded in saved.items():
        is_wanted = len(results) < _MOST_RESULTS and not name.startswith("_")
        # A table is not worth the second that pandas takes to load.
        if is_wanted and len(encoded.data) <= ENCODED_LIMIT and b'"pandas.' not in bytes(encoded.data):
            with contextlib.suppress(CodecError, TypeError, RecursionError):
                value = _numeric(decode(encoded.data, tensors_as_arrays=True))
                # A PIN is a whole number, and loss_per_token is not.
                if len(json.dumps(value)) <= _RESULT_LIMIT and (type(value) is float or not is_secret_name(name)):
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
