"""The values that a run was given under names which say that they are secrets."""

import base64
import json
import os
from collections.abc import Mapping

from sos_k8strain.core.spec import RunSpec
from sos_k8strain.history.redaction import Redactor, is_secret_name
from sos_k8strain.runtime.codec import CodecError, decode
from sos_k8strain.runtime.codec.variables import EncodedValue
from sos_k8strain.runtime.protocol.exit_record import seal, unseal

_LONGEST = 8192
_SEALED_LIMIT = 64 << 10  # an annotation holds it


def given_secrets(spec: RunSpec, inputs: Mapping[str, EncodedValue]) -> list[str]:
    texts = (_as_text(encoded) for name, encoded in inputs.items() if is_secret_name(name))
    return [*_secrets_among(spec.environ), *filter(None, texts)]


def redactor_for(spec: RunSpec, inputs: Mapping[str, EncodedValue]) -> Redactor:
    """Local ranks also get this process's variables."""
    return Redactor([*given_secrets(spec, inputs), *_secrets_among(os.environ)])


def sealed(values: list[str], token: str) -> str:
    """Too many are sealed with no key that anyone has, so that all is hidden."""
    data = json.dumps(values).encode()
    data, token = (data, token) if len(data) <= _SEALED_LIMIT else (b"[]", os.urandom(16).hex())
    return base64.b64encode(seal(data, token)).decode() if values else ""


def opened(text: str, token: str) -> Redactor:
    try:
        return Redactor(map(str, json.loads(unseal(base64.b64decode(text), token))) if text else ())
    except (ValueError, TypeError):  # the token has gone with the pods
        return Redactor(hides_all=True)


def _secrets_among(variables: Mapping[str, str]) -> list[str]:
    return [value for name in variables if is_secret_name(name) and not (value := variables[name]).startswith("/")]


def _as_text(encoded: EncodedValue) -> str | None:
    try:
        value = decode(encoded.data) if len(encoded.data) <= _LONGEST else None
    except CodecError:
        return None
    return value if isinstance(value, str) else None
