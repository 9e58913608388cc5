"""Training goes on while the way to the cluster does not."""

import sys
import threading

import pytest
from support.driver import lines_of, once
from support.outside import eventually

from sos_k8strain.core.errors import TransferError

COUNT = "import time\nruns = globals().get('runs', 0) + 1\nfor step in range({}): print(step); time.sleep(0.1)"
# Hands out what a test has put in a file, with an expiry as real plugins give, and counts its calls.
PLUGIN = """import json, sys
open(sys.argv[1] + ".calls", "a").write("x")
status = {"token": open(sys.argv[1]).read(), "expirationTimestamp": "2099-01-01T00:00:00Z"}
print(json.dumps({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}))
"""


def assert_whole(driver, shown, steps):
    assert lines_of(shown, "worker-0") == lines_of(shown, "worker-1") == list(map(str, range(steps)))
    assert any(text.startswith("Reconnecting") for text in shown.waits)
    assert driver.take("runs") == 1


def test_a_silent_stall_and_an_absence_of_the_api_server_that_outlasts_the_wait_for_a_pod(proxy, driver, shorten):
    shorten(heartbeat=2, unresponsive_pod=6)  # a silent pod is then given up after 14 s
    driver.run("%worker=2")

    def trouble():
        proxy.open = False
        proxy.stall()
        threading.Timer(20, setattr, (proxy, "open", True)).start()

    assert_whole(driver, driver.run(COUNT.format(100), once(lambda shown: len(shown.lines) > 10, trouble)), 100)


def test_a_plugin_s_token_expires_and_for_a_while_it_gives_no_other(namespace, proxy, driver, tmp_path):
    def sign_in(name):
        namespace.create("Secret", name)
        bound = ("--bound-object-kind=Secret", f"--bound-object-name={name}")
        (tmp_path / "token").write_text(namespace.kubectl("create", "token", "user", *bound).strip())

    sign_in("first")
    with namespace.edited_kubeconfig() as config:
        arguments = ["-c", PLUGIN, str(tmp_path / "token")]
        plugin = {"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never"}
        config["users"][0]["user"] = {"exec": {**plugin, "command": sys.executable, "args": arguments}}
    driver.run("%worker=2")
    namespace.kubectl("delete", "secret", "first")
    eventually(lambda: not namespace.may("create", "jobs"), "the token to stop working")
    (tmp_path / "token").unlink()
    (tmp_path / "token.calls").unlink()
    cut = once(lambda shown: len(shown.lines) > 10, proxy.cut)
    renew = once(lambda shown: any("Cannot sign in" in text for text in shown.waits), lambda: sign_in("second"))
    assert_whole(driver, driver.run(COUNT.format(50), lambda shown: (cut(shown), renew(shown))), 50)
    assert len((tmp_path / "token.calls").read_text()) <= 3


def test_more_output_than_a_pod_keeps_is_a_stated_gap(namespace, proxy, driver):
    driver.run("%worker=1\nimport os, time")
    pod = driver.pods()[0].split()[0]
    namespace.log(pod)  # from then on, kubectl can reach it

    def flood_unheard():
        proxy.go_away()
        namespace.kubectl("exec", pod, "--", "touch", "/tmp/go")
        eventually(lambda: "] last" in namespace.log(pod, "--tail=1"), "the flood to end")
        proxy.open = True

    code = "print('first')\nwhile not os.path.exists('/tmp/go'): time.sleep(0.05)\n"
    shown = driver.run(
        code + "for n in range(9000): print(n, 'x' * 1000)\nprint('last')", once(lambda s: s.stdout, flood_unheard)
    )
    first, _, *rest, last = shown.stdout.splitlines()  # the gap may end within a line
    numbers = [int(line.split()[0]) for line in rest]
    assert (first, last, numbers) == ("first", "last", list(range(numbers[0], 9000)))
    assert numbers[0] > 1
    assert any("Some output of worker-0 is missing" in note for note in shown.notes)


def test_a_laptop_that_sleeps_until_the_pods_have_ended_loses_nothing(namespace, proxy, driver):
    def sleep():
        proxy.go_away()
        eventually(lambda: {pod["status"]["phase"] for pod in namespace.ours("pods")} == {"Succeeded"}, "the end")
        proxy.open = True

    shown = driver.run("%worker=2;%idle=3s\n" + COUNT.format(30), once(lambda shown: len(shown.lines) > 10, sleep))
    assert lines_of(shown, "worker-0") == lines_of(shown, "worker-1") == list(map(str, range(30)))
    assert (driver.take("step"), driver.take("run_info")["status"]) == (29, "succeeded")
    assert "sat idle" in str(driver.fail("pass"))


def test_a_connection_that_stays_away_leaves_the_run_detached(namespace, proxy, driver, shorten):
    shorten(reconnect=2)
    error = driver.fail("%worker=2\n" + COUNT.format(50), once(lambda shown: shown.lines, proxy.go_away))
    assert "Left the run detached" in str(error)
    proxy.open = True
    driver.await_status(driver.run_name, "Pods: detached")
    assert lines_of(driver.run("%wait"), "worker-1") == list(map(str, range(50)))


def test_a_cell_that_may_have_finished_unheard_is_not_retried_and_its_log_is_not_removed(namespace, proxy, driver):
    def sleep():
        proxy.go_away()
        eventually(lambda: {pod["status"]["phase"] for pod in namespace.ours("pods")} == {"Succeeded"}, "the end")
        namespace.kubectl("delete", "pod", namespace.ours("pods")[1]["metadata"]["name"])
        namespace.revoke("get", "pods/log")
        proxy.open = True

    error = driver.fail("%worker=2;%idle=3s;%retries=1\n" + COUNT.format(30), once(lambda shown: shown.lines, sleep))
    assert "was not seen to end" in str(error)
    assert not any("Starting again" in note for note in driver.shown.notes)
    (job,) = namespace.ours("jobs")
    assert "deletionTimestamp" not in job["metadata"]


def test_a_kernel_that_has_not_heard_of_a_takeover_removes_nothing(namespace, proxy, driver, new_driver, monkeypatch):
    driver.run("%worker=1\nx = 1")
    proxy.stall()
    other = new_driver()
    other.run(f"%attach {driver.run_name}")
    monkeypatch.setattr("sos_k8strain.kube.api._STALE_SECONDS", 0)  # its requests take a new connection
    driver.close()
    assert other.run("print(x)").stdout == "1\n"
    assert namespace.ours("jobs")


def test_a_cell_that_is_sent_to_pods_that_have_ended_unheard_is_not_taken_for_the_one_before(namespace, proxy, driver):
    driver.run("%idle=3s\nx = 1")
    proxy.go_away()
    eventually(lambda: namespace.ours("pods")[0]["status"]["phase"] == "Succeeded", "the pod to end")
    error = driver.fail("x = 2", once(lambda shown: shown.waits, lambda: setattr(proxy, "open", True)))
    assert "is gone, with its variables: its pods sat idle" in str(error)
    with pytest.raises(TransferError):
        driver.take("x")
    assert driver.run("print(3)").stdout == "3\n"
