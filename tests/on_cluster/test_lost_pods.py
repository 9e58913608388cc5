"""Pods that are deleted, evicted, frozen or short of memory."""

import json
import os
import signal
import subprocess

import pytest
from support.driver import once
from support.outside import eventually
from support.training import RESUMABLE_BY_HAND, SHARDED, delete_pod


def pod_of(namespace, index):
    pods = [pod["metadata"] for pod in namespace.ours("pods") if "deletionTimestamp" not in pod["metadata"]]
    return next(pod for pod in pods if pod["annotations"]["batch.kubernetes.io/job-completion-index"] == str(index))


def evict(namespace, index):
    name = pod_of(namespace, index)["name"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    path = f"/api/v1/namespaces/{namespace.name}/pods/{name}/eviction"
    namespace.kubectl("create", "--raw", path, "-f", "-", stdin=json.dumps(eviction))


def test_training_resumes_after_an_eviction_and_a_deletion_with_the_same_weights(namespace, claim, driver, project):
    (project / "rate").write_text("0.05")
    (project / "shapes.py").write_text("WIDTH = 8")
    driver.give(rate=project / "rate")
    driver.run(f"%volume=work:/work;%output=/work/calm\n{RESUMABLE_BY_HAND}")
    undisturbed = driver.take("weights")
    assert (claim / "calm/last.pt").is_file()

    checkpoint = claim / "rough/last.pt"
    trouble = "if (step, k8strain.attempt) in ((12, 0), (22, 1)): print('at', step); time.sleep(600)"
    saved = []

    def evict_the_lead():
        saved.append(checkpoint.read_bytes())
        evict(namespace, 0)

    def delete_a_worker():
        namespace.kubectl("delete", "pod", pod_of(namespace, 1)["name"], "--force", "--grace-period=0")

    first = once(lambda shown: shown.stdout.count("at 12") == 2 and checkpoint.exists(), evict_the_lead)
    second = once(lambda shown: shown.stdout.count("at 22") == 2, delete_a_worker)
    cell = f"%output=pvc://work/rough;%retries=2\n{RESUMABLE_BY_HAND.replace('pass  # trouble', trouble)}"
    shown = driver.run(cell, lambda shown: (first(shown), second(shown)))
    evicted, deleted = (note for note in shown.notes if "Starting again" in note)
    assert evicted.startswith("worker-0 was evicted (EvictionByEvictionAPI")
    assert deleted == "worker-1 was deleted. Starting again: retry 2 of 2."
    assert {"[worker-1] attempt 1 from 10", "[worker-1] attempt 2 from 20"} <= set(shown.lines)
    assert driver.take("weights") == undisturbed
    assert checkpoint.read_bytes() != saved[0]


def test_a_retry_has_every_shard_whichever_pod_is_lost(namespace, driver, project):
    first = once(lambda shown: shown.stdout.count("saved 0") == 2, lambda: delete_pod(driver, namespace, "worker-1"))
    second = once(lambda shown: shown.stdout.count("saved 1") == 2, lambda: delete_pod(driver, namespace, "worker-0"))
    cell = SHARDED.replace("FOLDERS", "[k8strain.output_dir, pathlib.Path('work')]")
    driver.run(f"%retries=2;%output=kept\n{cell}", lambda shown: (first(shown), second(shown)))
    for folder in (project / "kept", project / f"k8strain-output/{driver.run_name}-fetched/worker-0/work"):
        assert sorted(str(path.relative_to(folder)) for path in folder.glob("step-*/*")) == ["step-2/0", "step-2/1"]


def test_a_claim_serves_logs_and_results_once_the_cluster_has_forgotten_the_run(namespace, claim, driver, new_driver):
    driver.run("%worker=2;%detach=true;%output=pvc://work/a;%cleanPolicy=all;%ttl=1s\nprint('hello')\nx = 7")
    name = driver.run_name
    eventually(lambda: not namespace.ours(), "the Job's time to be up")
    other = new_driver()
    assert "%output=" in str(other.fail(f"%logs {name}"))
    assert other.run(f"%output=pvc://work/a\n%wait {name}").lines == ["[worker-0] hello", "[worker-1] hello"]
    assert other.take("x") == 7
    assert other.run(f"%output=pvc://work/a\n%logs {name} --rank 1").stdout == "[worker-1] hello\n"
    eventually(lambda: not namespace.ours(), "the pods that read the claim to go")


def test_a_detached_run_s_deleted_pod_is_named_and_its_log_comes_from_the_claim(namespace, claim, driver):
    driver.run("%worker=2;%detach=true;%output=pvc://work\nimport time\nprint('hello')\ntime.sleep(600)")
    eventually(lambda: len(driver.run("%logs").lines) == 2, "both ranks to begin")
    namespace.kubectl("delete", "pod", pod_of(namespace, 1)["name"])
    assert "worker-1 was deleted" in str(driver.fail("%wait"))
    assert "The log of worker-1 has gone" in driver.run("%logs").notes[0]
    driver.run("%stop")
    assert driver.run("%logs").lines == ["[worker-0] hello", "[worker-1] hello"]


def test_a_pod_that_stops_answering_is_named(namespace, driver, shorten):
    shorten(heartbeat=2, unresponsive_pod=6)
    driver.run("%worker=2\nimport time")
    uid = pod_of(namespace, 1)["uid"]
    agents = subprocess.run(["pgrep", "-f", "/k8strain/agent/boot.py agent"], capture_output=True, text=True).stdout
    ours = [pid for pid in agents.split() if uid in open(f"/proc/{pid}/cgroup").read()]  # noqa: SIM115
    if not ours:
        pytest.skip("the pod's processes are not on this machine")
    os.kill(int(ours[0]), signal.SIGSTOP)
    assert "worker-1 stopped answering (it is listed as running" in str(driver.fail("time.sleep(600)"))
    assert any("Reconnecting" in text for text in driver.shown.waits)
    eventually(lambda: not namespace.ours(), "every object to go")


def test_running_out_of_memory_names_the_rank_and_the_limit_and_is_not_retried(namespace, driver):
    code = "import os\nheld = []\nwhile os.environ['RANK'] == '1': held.append(os.urandom(10 << 20))"
    error = driver.fail(f"%worker=2;%memory=200Mi;%retries=2\n{code}")
    assert "worker-1" in str(error)
    assert "ran out of memory" in str(error)
    assert "200" in str(error).partition("limit")[2]
    assert not any("Starting again" in note for note in driver.shown.notes)
