import json
import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.outside import eventually

from sos_k8strain.core.errors import ClusterError
from sos_k8strain.kube.api import Api
from sos_k8strain.kube.target import find_target


@pytest.fixture
def closed_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield unused.getsockname()[1]


@pytest.fixture
def kubeconfig(project, monkeypatch, closed_port):
    def write(name, user=None):
        config = {
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": f"{name}-space"}}],
            "clusters": [{"name": name, "cluster": {"server": f"https://127.0.0.1:{closed_port}"}}],
            "users": [{"name": name, "user": user or {"token": "hunter2"}}],
        }
        (project / name).write_text(json.dumps(config))
        monkeypatch.setenv(
            "KUBECONFIG", str(project / name), prepend=os.pathsep if "KUBECONFIG" in os.environ else None
        )

    return write


def test_files_merge_as_for_kubectl(kubeconfig):
    kubeconfig("second")
    kubeconfig("first")
    assert find_target(None, None).namespace == "first-space"
    assert find_target("second", None).namespace == "second-space"
    assert find_target("second", "mine").namespace == "mine"
    with pytest.raises(ClusterError, match=r"no context 'third'\. Set %context= to first or second"):
        find_target("third", None)


@pytest.mark.parametrize("content", ["", "- a", "users: [{token: hunter2", "contexts: 3", "contexts: [{name: a}]"])
def test_a_damaged_kubeconfig_is_named_and_not_quoted(project, monkeypatch, content):
    (project / "config").write_text(content)
    monkeypatch.setenv("KUBECONFIG", str(project / "config"))
    with pytest.raises(ClusterError, match=str(project / "config")) as caught:
        find_target(None, None)
    assert "hunter2" not in str(caught.value)


def test_a_failed_sign_in_gives_the_plugin_s_words(kubeconfig):
    plugin = {"apiVersion": "v1", "command": sys.executable, "args": ["-c", "exit('session expired')"]}
    kubeconfig("sso", {"exec": plugin})
    with pytest.raises(ClusterError, match=r"Cannot sign in .*session expired"):
        Api(find_target(None, None)).find("pods")


def test_one_threads_failed_sign_in_does_not_fail_anothers(kubeconfig, project):
    credential = json.dumps({"apiVersion": "v1", "kind": "ExecCredential", "status": {"token": "granted"}})
    slow = f"touch started; until [ -e go ]; do sleep 0.05; done; echo '{credential}'"
    for name, script in (("slow", slow), ("expired", "echo session expired >&2; exit 1")):
        kubeconfig(name, {"exec": {"apiVersion": "v1", "command": "sh", "args": ["-c", script]}})
    with ThreadPoolExecutor() as threads:
        other = threads.submit(Api(find_target("slow", None)).credentials)
        try:
            eventually((project / "started").exists, "the slow plugin to start")
            with pytest.raises(ClusterError, match="session expired"):
                find_target("expired", None).sign_in()
        finally:
            (project / "go").touch()
        assert other.result()[2] == {"Authorization": "Bearer granted"}


def test_a_socks_proxy_is_refused_by_name(kubeconfig, monkeypatch, closed_port):
    kubeconfig("away")
    monkeypatch.setenv("https_proxy", f"socks5://127.0.0.1:{closed_port}")
    with pytest.raises(ClusterError, match="SOCKS proxy"):
        Api(find_target(None, None)).find("pods")


def test_no_way_to_the_cluster_leaves_the_current_run_alive(driver, kubeconfig, closed_port):
    driver.run("%worker=1\nx = 1")
    assert "There is no kubeconfig at" in str(driver.fail("%worker=1\n%backend=kubernetes\nx = 2"))
    kubeconfig("away")
    error = driver.fail("%worker=1\n%backend=kubernetes\nx = 3")
    assert f"Cannot reach the cluster at https://127.0.0.1:{closed_port}" in str(error)
    assert driver.run("print(x)").stdout == "1\n"


def test_a_kubeconfig_alone_sends_nothing_to_a_cluster(driver, kubeconfig):
    kubeconfig("prod")
    assert "on local processes" in driver.run("%worker=1").notes[0]
