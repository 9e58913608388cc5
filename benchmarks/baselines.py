"""What people do without us: torchrun, here or in a new Indexed Job. Each returns what the two ranks printed."""

import json
import os
import secrets
import subprocess
import sys
import time
from pathlib import Path

from support.outside import eventually

from sos_k8strain.kube.api import Api
from sos_k8strain.kube.target import find_target
from sos_k8strain.runtime.system.machine import free_port

_SERVICE = "baseline"


def torchrun(code):
    Path("baseline.py").write_text(code)
    options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    environ = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    command = [Path(sys.executable).with_name("torchrun"), *options, "baseline.py"]
    return subprocess.run(command, env=environ, text=True, capture_output=True, check=True).stdout


class Jobs:
    """Jobs go straight to the API server over an open connection, and their Service and data are there already."""

    def __init__(self, namespace, data=None):
        self._namespace = namespace
        self._data = data
        self._api = Api(find_target(None, None))
        spec = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {"app": _SERVICE}}
        service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": _SERVICE}, "spec": spec}
        namespace.kubectl("apply", "-f", "-", stdin=json.dumps(service))
        self._api.find("pods")

    def run(self, code=None, image=None, launcher=True):
        """With an `image`, the code is its /train.py. Returns the output, and the time at which the Job began."""
        name = f"baseline-{secrets.token_hex(3)}"
        began = time.time()
        if code:
            self._api.create(
                {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"train.py": code}}
            )
        self._api.create(self._job(name, image, launcher))

        def ended():
            time.sleep(0.5)  # the ranks note their own time, so this need not be prompt, and must not slow them
            phases = [pod["status"]["phase"] for pod in self._api.find("pods", labelSelector=f"job-name={name}")]
            return phases == ["Succeeded"] * 2 or "Failed" in phases

        eventually(ended, "the baseline's Job", 600)
        output = self._namespace.kubectl("logs", "-l", f"job-name={name}", "--tail=-1")
        self._api.delete("jobs", name)
        await_no_pods(self._namespace, f"job-name={name}")
        return output, began

    def _job(self, name, image, launcher):
        volumes = {} if image else {"/code": {"configMap": {"name": name}}}
        volumes |= {"/data": {"hostPath": {"path": str(self._data)}}} if self._data else {}
        options = ["--nnodes=2", "--node-rank=$(JOB_COMPLETION_INDEX)", f"--master-addr={name}-0.{_SERVICE}"]
        variables = {"OMP_NUM_THREADS": "1"}
        if not launcher:
            variables |= {"WORLD_SIZE": "2", "MASTER_ADDR": f"{name}-0.{_SERVICE}", "MASTER_PORT": "29500"}
        start = (
            ["python3", "-m", "torch.distributed.run", *options]
            if launcher
            else ["env", "RANK=$(JOB_COMPLETION_INDEX)", "python3"]
        )
        container = {
            "name": "main",
            "image": image or self._namespace.cluster.image,
            "command": [*start, "/train.py" if image else "/code/train.py"],
            "env": [{"name": key, "value": value} for key, value in variables.items()],
            "volumeMounts": [{"name": path[1:], "mountPath": path} for path in volumes],
        }
        pod = {
            "restartPolicy": "Never",
            "subdomain": _SERVICE,
            "automountServiceAccountToken": False,
            "containers": [container],
            "volumes": [{"name": path[1:], **source} for path, source in volumes.items()],
        }
        template = {"metadata": {"labels": {"app": _SERVICE}}, "spec": pod}
        spec = {
            "completionMode": "Indexed",
            "completions": 2,
            "parallelism": 2,
            "backoffLimit": 0,
            "template": template,
        }
        return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}


def await_no_pods(namespace, selector="sos-k8strain/pool"):
    eventually(lambda: not namespace.get("pods", "-l", selector), "the pods to go", 300)
