"""A real Prometheus, on the test cluster's own network, that finds pods by their annotations."""

import contextlib
import json
import shutil
import subprocess

import pytest
import yaml

from sos_k8strain.runtime.system.machine import free_port
from support.outside import ORIGINAL_ENVIRON, ROOT, code_block, eventually

_INSIDE = [ROOT / "tests/cluster/cluster", "exec"]
_PATH = f"{ROOT}/.venv/prometheus/bin:{ROOT}/.venv/promtool/usr/bin:{ORIGINAL_ENVIRON['PATH']}"


def program(name):
    if not (found := shutil.which(name, path=_PATH)):
        pytest.skip(f"this machine has no {name}; tests/run installs it")
    return found


def inside(*command):
    return subprocess.run([*_INSIDE, *command], env=ORIGINAL_ENVIRON, capture_output=True, text=True, timeout=90)


def lint(page):
    done = subprocess.run([program("promtool"), "check", "metrics"], input=page, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


class Prometheus:
    def __init__(self, server, address):
        self._server = server
        self._address = address

    def query(self, expression):
        """Its series, or None while the server starts."""
        assert self._server.poll() is None, "Prometheus has ended"
        done = inside(program("promtool"), "query", "instant", "-o", "json", f"http://{self._address}", expression)
        return json.loads(done.stdout) if done.returncode == 0 else None

    def await_values(self, expression, values):
        def are_there():
            return (found := self.query(expression)) is not None and [float(s["value"][1]) for s in found] == values

        eventually(are_there, f"{expression} to be {values}")


@contextlib.contextmanager
def scraping(cluster, folder):
    """With the job that docs/administration/operator.md gives."""
    (job,) = yaml.safe_load(code_block("docs/administration/operator.md", "job_name:"))
    job["kubernetes_sd_configs"][0]["kubeconfig_file"] = cluster.environ["KUBECONFIG"].replace(
        "kubeconfig", "inner.kubeconfig"
    )
    (folder / "prometheus.yml").write_text(json.dumps({"global": {"scrape_interval": "3s"}, "scrape_configs": [job]}))
    address = f"127.0.0.1:{free_port()}"
    options = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/series"]
    environ = {name: value for name, value in ORIGINAL_ENVIRON.items() if not name.lower().endswith("_proxy")}
    server = subprocess.Popen(
        [*_INSIDE, program("prometheus"), *options, f"--web.listen-address={address}"], env=environ
    )
    try:
        yield Prometheus(server, address)
    finally:
        server.kill()
        server.wait(60)
