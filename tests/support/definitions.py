"""Other projects' kinds of object, defined on the real API server with no controller behind them."""

import contextlib
import json
import subprocess
from pathlib import Path

from support.outside import eventually
from support.sharing import locked

COLLECTION_SECONDS = 240  # the garbage collector looks for new kinds only every 30 s, and may need several looks
# By their folder under --crds: the API version, and the kinds that we make.
FOLDERS = {
    "kubeflow-v1": ("kubeflow.org/v1", ("PyTorchJob", "TFJob", "XGBoostJob", "JAXJob", "MPIJob")),
    "trainer-v2.3": ("trainer.kubeflow.org/v1alpha1", ("TrainJob", "TrainingRuntime")),
    "trainer-v2.1": ("trainer.kubeflow.org/v1alpha1", ("TrainJob",)),
    "jobset": ("jobset.x-k8s.io/v1alpha2", ("JobSet",)),
    "kubedl": ("training.kubedl.io/v1alpha1", ("PyTorchJob", "TFJob", "XGBoostJob", "MarsJob")),
    "volcano": ("scheduling.volcano.sh/v1beta1", ("PodGroup",)),
    "scheduler-plugins": ("scheduling.x-k8s.io/v1alpha1", ("PodGroup",)),
    "kueue": ("kueue.x-k8s.io/v1beta1", ("LocalQueue",)),  # we make none, and only ask whether its group is there
}


def upstream_folder(config):
    folder = config.getoption("--crds")
    return Path(config.invocation_params.dir, folder) if folder else None


@contextlib.contextmanager
def defined(cluster, upstream, *folders):
    """With no `upstream` folder, the definitions take any field. One that the cluster has already is an error."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(locked("definitions"))
        for folder in folders:
            version, kinds = FOLDERS[folder]
            group, plurals = version.partition("/")[0], {f"{kind.lower()}s": kind for kind in kinds}
            for plural, kind in plurals.items():
                text = (upstream / folder / f"{group}_{plural}.yaml").read_text() if upstream else _open(version, kind)
                cluster.kubectl("create", "--validate=false", "-f", "-", stdin=text)
                stack.callback(_undefine, cluster, version, plural)
            eventually(lambda: plurals.keys() <= _served(cluster, version), f"{version} to be served")  # noqa: B023
        yield


def _undefine(cluster, version, plural):
    cluster.kubectl("delete", "crd", f"{plural}.{version.partition('/')[0]}")
    eventually(lambda: plural not in _served(cluster, version), f"{plural} to go")


def _served(cluster, version):
    done = subprocess.run(["kubectl", "get", "--raw", f"/apis/{version}"], env=cluster.environ, capture_output=True)
    return {each["name"] for each in json.loads(done.stdout or "{}").get("resources", ())}


def _open(version, kind):
    group, _, name = version.partition("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": name, "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}]
    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    return json.dumps(
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{names['plural']}.{group}"},
            "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": versions},
        }
    )
