"""Where in Alluxio a source lies, and what Alluxio has to be told to mount it."""

import dataclasses
import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sos_k8strain.core.dataset import Location, Mount
from sos_k8strain.core.user import this_user
from sos_k8strain.data.errors import StoreError
from sos_k8strain.data.stores.credentials import find_access
from sos_k8strain.data.work import Work

_S3 = "alluxio.underfs.s3."


def endpoint_of(mount: Mount, work: Work) -> str:
    """Wherever it was named. Empty for AWS, and for other kinds of store."""
    is_s3 = mount.location.scheme == "s3"
    return (is_s3 and find_access(dataclasses.replace(mount, anonymous=True), work).endpoint) or ""


def own_point(mount: Mount, work: Work) -> str:
    """Only a mount point of this name is ever unmounted."""
    terms = (this_user(), str(mount.location), endpoint_of(mount, work))
    return f"k8strain/{hashlib.sha256(ascii(terms).encode()).hexdigest()[:16]}"


def path_among(points: Mapping[str, Any], settings: Mapping[str, Any], mount: Mount, endpoint: str) -> str | None:
    """Alluxio refuses to mount what lies in a source that it has. `points` is the master's list of those."""
    for point, facts in points.items():
        try:
            source = Location.of(facts["ufsUri"], Path("/"))
        except ValueError:
            continue
        if source.holds(mount.location):
            theirs = ({**settings, **facts["properties"]}.get(f"{_S3}endpoint") or "").rstrip("/")
            if source.scheme == "s3" and theirs != endpoint:
                raise StoreError(
                    f"Alluxio has mounted a bucket of that name from {theirs or 'AWS'}, and takes no second one",
                    f"Mount alluxio://MASTER{point} if it is the same store",
                )
            return f"{point}/{mount.location.path.removeprefix(source.path).strip('/')}".strip("/")
    return None


def properties_for(mount: Mount, work: Work) -> dict[str, str]:
    """Other kinds of store take their credentials from Alluxio's own configuration."""
    if mount.location.scheme != "s3":
        return {}
    access = find_access(mount, work)
    properties = {f"{_S3}inherit.acl": "false"}
    if access.credentials and not access.credentials["token"]:
        properties |= {"s3a.accessKeyId": access.credentials["id"], "s3a.secretKey": access.credentials["secret"]}
    else:
        raise StoreError(
            "Alluxio needs long-lived credentials for a bucket",
            "Name them with --secret or --profile, or have its administrator mount the bucket",
        )
    if access.endpoint:
        region = access.region or "us-east-1"
        properties |= {
            f"{_S3}endpoint": access.endpoint,
            f"{_S3}endpoint.region": region,
            f"{_S3}disable.dns.buckets": "true",
        }
    return properties
