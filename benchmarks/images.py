"""Adds a layer to the test cluster's image and loads it on every node, with all other layers cached there."""

import hashlib
import io
import json
import subprocess
import tarfile

from support.cluster import HOME

_OCI = "application/vnd.oci.image"


class Builder:
    """As quick as a build can be: no daemon, no compression, and no registry to push to or pull from."""

    def __init__(self, base):
        self._nodes = sorted(HOME.glob("state/node*/containerd.sock"))
        digest = _ctr(self._nodes[0], "images", "list", f"name=={base}").split(b"\n")[1].split()[2].decode()
        self._manifest = json.loads(_ctr(self._nodes[0], "content", "get", digest))
        self._config = json.loads(_ctr(self._nodes[0], "content", "get", self._manifest["config"]["digest"]))
        self._built = []

    def build(self, name, files):
        blobs = {}

        def add(kind, data):
            digest = hashlib.sha256(data).hexdigest()
            blobs[f"blobs/sha256/{digest}"] = data
            return {"mediaType": f"{_OCI}.{kind}", "digest": f"sha256:{digest}", "size": len(data)}

        layer = add("layer.v1.tar", _tar(files))
        root = {"type": "layers", "diff_ids": [*self._config["rootfs"]["diff_ids"], layer["digest"]]}
        config = add("config.v1+json", json.dumps({**self._config, "rootfs": root}).encode())
        layers = [*self._manifest["layers"], layer]
        manifest = add(
            "manifest.v1+json", json.dumps({"schemaVersion": 2, "config": config, "layers": layers}).encode()
        )
        index = {"schemaVersion": 2, "manifests": [{**manifest, "annotations": {"io.containerd.image.name": name}}]}
        layout = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}', "index.json": json.dumps(index).encode()}
        for node in self._nodes:
            _ctr(node, "images", "import", "-", stdin=_tar(layout | blobs))
        self._built.append(name)

    def close(self):
        for node in self._nodes if self._built else ():
            _ctr(node, "images", "remove", *self._built)


def _ctr(node, *arguments, stdin=None):
    return subprocess.run(
        ["ctr", "-a", node, "-n", "k8s.io", *arguments], input=stdin, capture_output=True, check=True
    ).stdout


def _tar(files):
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))
    return archive.getvalue()
