"""What marks a Kubernetes object as ours, and as another object's."""

from typing import Any

Json = dict[str, Any]

FORMAT_VERSION = "1"
OUR_LABELS = {"app.kubernetes.io/managed-by": "sos-k8strain", "sos-k8strain/format": FORMAT_VERSION}


def reference_to(owner: Json) -> dict[str, str]:
    """Takes an object, or what already refers to one."""
    named = owner | owner.get("metadata", {})
    return {key: named[key] for key in ("apiVersion", "kind", "name", "uid")}


def owned_by(manifest: Json, owner: Json, *, holds_it_up: bool = False) -> Json:
    """If this `holds_it_up`, an owner that is deleted in the foreground stays until this has gone."""
    reference: Json = {**reference_to(owner), **({"blockOwnerDeletion": True} if holds_it_up else {})}
    return {**manifest, "metadata": {**manifest["metadata"], "ownerReferences": [reference]}}
