"""Every kind of store. Each module is imported when it is first needed."""

import importlib

from sos_k8strain.core.dataset import OBJECT_SCHEMES, VOLUME_SCHEMES, WEB_SCHEMES, Mount
from sos_k8strain.data.stores.store import Store
from sos_k8strain.data.work import Work

STORES = {
    "file": "stores.folder:FolderStore",
    **dict.fromkeys(OBJECT_SCHEMES, "stores.objects:ObjectStore"),
    **dict.fromkeys(WEB_SCHEMES, "stores.website:WebsiteStore"),
    **dict.fromkeys(("webhdfs", "swebhdfs"), "stores.webhdfs:WebHdfsStore"),
    **dict.fromkeys(VOLUME_SCHEMES, "stores.volume:VolumeStore"),
    "hf": "hub.store:HubStore",
    "alluxio": "alluxio.store:AlluxioStore",
    "hdfs": "stores.volume:VolumeStore",  # where it is not in Alluxio, it is behind Fluid's claim
}


def open_store(mount: Mount, work: Work, *, to_write: bool = False) -> Store:
    module, _, name = STORES["alluxio" if mount.is_in_alluxio else mount.location.scheme].partition(":")
    store: Store = getattr(importlib.import_module(f"sos_k8strain.data.{module}"), name)(mount, work, to_write)
    return store
