"""Datasets in real stores."""

import contextlib
import json
import os
import secrets
from pathlib import Path

import pytest
from support.cluster import HOME
from support.stores import IN_CLUSTER, KEYS, Bucket, HdfsFolder, files_in, in_cluster, write_files
from support.website import Website

READ_ALL = "found = {str(path.relative_to(data)): path.read_bytes() for path in data.rglob('*') if path.is_file()}"


@pytest.fixture
def keys(monkeypatch):
    for name, key in KEYS.items():
        monkeypatch.setenv(name, key)


@pytest.fixture
def bucket(stores, keys):
    return Bucket(stores.host)


@pytest.fixture
def hdfs(stores):
    return HdfsFolder(stores.host)


@pytest.fixture
def website(tmp_path):
    (tmp_path / "site").mkdir()
    with contextlib.closing(Website(tmp_path / "site")) as made:
        made.folder = tmp_path / "site"
        yield made


@pytest.fixture
def seen(driver):
    """What every rank of a new run finds in the mount `data`."""

    def run(header="%worker=1"):
        run.shown = driver.run(f"{header}\n{READ_ALL}")
        first, *others = driver.take("by_rank.found")
        assert all(each == first for each in others)
        return first

    return run


class Source:
    """A dataset in some store: how it is mounted, and how a test changes it and looks at it."""

    def __init__(self, mount, put, files):
        self.mount, self.put, self.files = mount, put, files


@pytest.fixture
def source(request, tmp_path):
    kind, _, cache = request.param.partition(" ")
    value = request.getfixturevalue
    through = f" --cache alluxio --alluxio {value('stores').alluxio}" if cache else ""
    if kind == "s3":
        bucket = value("bucket")
        return Source(f"s3://{bucket.name}/set --endpoint {bucket.endpoint}{through}", bucket.put, bucket.files)
    if kind in ("webhdfs", "hdfs"):
        folder, port = value("hdfs"), 8020 if kind == "hdfs" else 9870
        return Source(f"{kind}://{value('stores').host}:{port}{folder.path}{through}", folder.put, folder.files)
    folder = value("website").folder if kind == "http" else tmp_path / "source"
    place = f"{value('website').url}/" if kind == "http" else f'"{folder}"{through or " --cache disk"}'
    return Source(place, lambda files: write_files(folder, files), lambda: files_in(folder))


@pytest.fixture(scope="session")
def cluster_stores(cluster):
    """Behind the Service `stores`, in a namespace where the tests' user has no rights."""
    if Path(cluster.environ["KUBECONFIG"]) != HOME / "state/kubeconfig":
        pytest.skip("stores for pods are started in the test cluster's own network")
    name = f"k8strain-stores-{secrets.token_hex(4)}"
    ports = [{"name": f"p{port}", "port": port} for port in (9000, 9870, 39998, 39999)]
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "stores"}, "spec": {"ports": ports}}
    endpoints = {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": "stores", "labels": {"kubernetes.io/service-name": "stores"}},
        "addressType": "IPv4",
        "endpoints": [{"addresses": [IN_CLUSTER]}],
        "ports": ports,
    }
    cluster.kubectl("create", "namespace", name)
    for manifest in (service, endpoints):
        cluster.kubectl("create", "-n", name, "-f", "-", stdin=json.dumps(manifest))
    with in_cluster() as started:
        yield started, f"stores.{name}.svc"
    cluster.kubectl("delete", "namespace", name, "--wait=false")


@pytest.fixture
def service(cluster_stores, namespace):
    return cluster_stores[1]


@pytest.fixture
def cluster_bucket(cluster_stores, service, keys):
    made = Bucket(cluster_stores[0].host)
    made.mount = f"s3://{made.name}/set --endpoint http://{service}:9000"
    return made


@pytest.fixture
def secret(namespace):
    """The keys are then in the Secret `keys`, and nowhere on this machine."""
    namespace.create("Secret", "keys", stringData=KEYS)
    for name in KEYS:
        os.environ.pop(name, None)
    return "keys"
