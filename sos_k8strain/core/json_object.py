"""The type of a JSON object, such as a Kubernetes manifest."""

from typing import Any

Json = dict[str, Any]
