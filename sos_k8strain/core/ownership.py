"""What marks a Kubernetes object as ours, and as another object's."""

from sos_k8strain.core.json_object import Json

FORMAT_VERSION = "1"
OUR_LABELS = {"app.kubernetes.io/managed-by": "sos-k8strain", "sos-k8strain/format": FORMAT_VERSION}


def reference_to(owner: Json) -> dict[str, str]:
    """Takes an object, or what already refers to one."""
    named = owner | owner.get("metadata", {})
    return {key: named[key] for key in ("apiVersion", "kind", "name", "uid")}


def owned_by(manifest: Json, owner: Json, *, blocks_deletion: bool = False) -> Json:
    """With `blocks_deletion`, an owner that is deleted in the foreground stays until this object has gone."""
    reference: Json = {**reference_to(owner), **({"blockOwnerDeletion": True} if blocks_deletion else {})}
    return {**manifest, "metadata": {**manifest["metadata"], "ownerReferences": [reference]}}
