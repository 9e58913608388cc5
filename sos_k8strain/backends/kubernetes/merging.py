"""Merges pod templates by rules that docs/reference/configuration.md states."""

from typing import Any

_IDENTITY_KEYS = ("mountPath", "name")


def merge(base: Any, patch: Any) -> Any:
    """Tables merge. In a list of tables, an entry merges with its namesake or is added. All else is replaced."""
    if isinstance(base, dict) and isinstance(patch, dict):
        return base | {key: merge(base.get(key), value) for key, value in patch.items()}
    if isinstance(base, list) and isinstance(patch, list) and all(isinstance(each, dict) for each in base + patch):
        merged = list(base)
        for entry in patch:
            identities = [_identity(each) for each in merged]
            if _identity(entry) and _identity(entry) in identities:
                index = identities.index(_identity(entry))
                merged[index] = merge(merged[index], entry)
            else:
                merged.append(entry)
        return merged
    return patch


def _identity(entry: dict[str, Any]) -> Any:
    return next((entry[key] for key in _IDENTITY_KEYS if key in entry), None)
