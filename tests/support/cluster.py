"""A real cluster, as its administrator sees it."""

import contextlib
import json
import secrets
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from support import sharing
from support.outside import ORIGINAL_ENVIRON, ROOT, eventually

IMAGE = "k8strain.test/torch:1"
# The last two are for the test that runs `k8strain` itself in a pod.
PACKAGES = ("torch==2.13.0", "numpy", "pandas", "matplotlib", "kubernetes", "platformdirs")
HOME = Path(ORIGINAL_ENVIRON.get("TEST_CLUSTER_DIR", "/var/tmp/k8strain-cluster"))


@dataclass(frozen=True)
class Cluster:
    environ: dict
    image: str

    @property
    def takes_images(self):
        """Only the project's own cluster does."""
        return self.environ["KUBECONFIG"] == f"{HOME}/state/kubeconfig"

    def kubectl(self, *arguments, stdin=None):
        done = subprocess.run(["kubectl", *arguments], input=stdin, env=self.environ, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    @contextlib.contextmanager
    def namespace(self, kubeconfig):
        made = Namespace(self, f"k8strain-test-{secrets.token_hex(4)}", kubeconfig)
        self.kubectl("create", "namespace", made.name)
        try:
            made.kubectl("apply", "-f", str(ROOT / "deploy/role.yaml"))
            made.kubectl("create", "serviceaccount", "user")
            made.kubectl("create", "rolebinding", "user", "--role=k8strain", f"--serviceaccount={made.name}:user")
            made.write_kubeconfig()
            eventually(lambda: len(made.get("serviceaccounts")) == 3, "the default service account")
            eventually(lambda: made.may("create", "jobs"), "the rights to apply")
            yield made
        finally:
            self.kubectl("delete", "namespace", made.name, "--wait=false")


@dataclass(frozen=True)
class Namespace:
    cluster: Cluster
    name: str
    kubeconfig: Path

    def kubectl(self, *arguments, stdin=None):
        return self.cluster.kubectl("--namespace", self.name, *arguments, stdin=stdin)

    def get(self, kinds, *options):
        return json.loads(self.kubectl("get", kinds, "-o", "json", *options))["items"]

    def create(self, kind, name, **fields):
        manifest = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields}
        self.kubectl("create", "-f", "-", stdin=json.dumps(manifest))

    def ours(self, kinds="jobs,pods,configmaps,secrets"):
        return self.get(kinds, "-l", "app.kubernetes.io/managed-by=sos-k8strain")

    def log(self, pod, *options):
        """A cell may have run before the pod's status says that it has started."""
        phase = ("get", "pod", pod, "-o", "jsonpath={.status.phase}")
        eventually(lambda: self.kubectl(*phase) != "Pending", "the pod's status")
        return self.kubectl("logs", pod, *options)

    def may(self, verb, resource):
        command = ["kubectl", "--kubeconfig", self.kubeconfig, "auth", "can-i", verb, resource]
        return subprocess.run(command, env=self.cluster.environ, capture_output=True).returncode == 0

    def grant(self, addon):
        """Adds the rights of deploy/ADDON-role.yaml."""
        file = ROOT / f"deploy/{addon}-role.yaml"
        self.kubectl("apply", "-f", str(file))
        self.kubectl("create", "rolebinding", addon, f"--role=k8strain-{addon}", f"--serviceaccount={self.name}:user")
        rule = next(yaml.safe_load_all(file.read_text()))["rules"][0]
        # `kubectl auth can-i` would drop the group of a kind that the cluster does not have.
        wanted = {"verb": "create", "group": rule["apiGroups"][0], "resource": rule["resources"][0]}
        review = {
            "user": f"system:serviceaccount:{self.name}:user",
            "resourceAttributes": wanted | {"namespace": self.name},
        }
        ask = ("create", "--raw", "/apis/authorization.k8s.io/v1/subjectaccessreviews", "-f", "-")
        eventually(
            lambda: json.loads(self.kubectl(*ask, stdin=json.dumps({"spec": review})))["status"]["allowed"],
            "the rights to apply",
        )

    def withdraw_right(self, verb, resource):
        role = json.loads(self.kubectl("get", "role", "k8strain", "-o", "json"))
        for rule in role["rules"]:
            if resource in rule["resources"]:
                rule["verbs"].remove(verb)
        role["rules"] = [rule for rule in role["rules"] if rule["verbs"]]
        self.kubectl("replace", "-f", "-", stdin=json.dumps(role))
        eventually(lambda: not self.may(verb, resource), "the right to go")

    def write_kubeconfig(self):
        config = json.loads(self.kubectl("config", "view", "--minify", "--flatten", "-o", "json"))
        config["users"] = [{"name": "user", "user": {"token": self.kubectl("create", "token", "user").strip()}}]
        context = {"cluster": config["clusters"][0]["name"], "user": "user", "namespace": self.name}
        config |= {"contexts": [{"name": "test", "context": context}], "current-context": "test"}
        self.kubeconfig.write_text(json.dumps(config))

    @contextlib.contextmanager
    def edited_kubeconfig(self):
        config = json.loads(self.kubeconfig.read_text())
        yield config
        self.kubeconfig.write_text(json.dumps(config))


def existing(image):
    if not ORIGINAL_ENVIRON.get("KUBECONFIG"):
        pytest.exit("--existing-cluster needs KUBECONFIG, so that no cluster is used by accident")
    return Cluster(ORIGINAL_ENVIRON, image)


@contextlib.contextmanager
def own():
    if (check := _script("check", must_pass=False)).returncode:
        pytest.skip(f"{check.stdout.strip()}; or use --existing-cluster")
    with sharing.server("cluster", lambda: _script("running", must_pass=False).returncode == 0, _start, _stop):
        add_image(IMAGE, [PACKAGES])
        path = f"{HOME}/env/bin:{ORIGINAL_ENVIRON['PATH']}"
        yield Cluster({**ORIGINAL_ENVIRON, "KUBECONFIG": f"{HOME}/state/kubeconfig", "PATH": path}, IMAGE)


def _start():
    _script("install")
    _script("up")


def _stop():
    _script("down")


def add_image(name, groups):
    """Each group of packages is one call of pip."""
    _script("image", name, *(word for group in groups for word in (*group, "+")))


def _script(*arguments, must_pass=True):
    command = [ROOT / "tests/cluster/cluster", *arguments]
    done = subprocess.run(command, env=ORIGINAL_ENVIRON, cwd=ROOT, capture_output=True, text=True)
    assert not (must_pass and done.returncode), f"cluster {arguments[0]} failed:\n{done.stdout}{done.stderr}"
    return done
