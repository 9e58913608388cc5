"""Runs that wait for their turn. No gang scheduler runs here, so the tests do its part by hand."""

import json

import pytest
from support.definitions import defined, upstream_folder
from support.driver import interrupt_when, once
from support.outside import eventually

pytestmark = pytest.mark.exclusive("definitions")

RANKS = "import os\nprint(os.environ['RANK'])"


@pytest.fixture(scope="module", autouse=True)
def _defined(cluster, request):
    with defined(cluster, upstream_folder(request.config), "volcano"), defined(cluster, None, "kueue"):
        yield


def says(words):
    return lambda shown: words in "".join(shown.waits[-1:])


def test_a_queued_gang_says_why_and_an_interrupt_removes_it_and_keeps_the_current_run(namespace, driver):
    namespace.grant("gang")
    driver.run("%worker=1\nx = 1")
    before = {each["metadata"]["name"] for each in namespace.ours()}

    def answer():
        condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "queue is full"}
        patch = json.dumps({"status": {"conditions": [condition]}})
        (pod,) = namespace.get("pods", "--field-selector=spec.schedulerName=volcano")
        namespace.kubectl("patch", "pod", pod["metadata"]["name"], "--subresource=status", "-p", patch)
        (group,) = namespace.ours("podgroups.scheduling.volcano.sh")
        assert group["spec"]["queue"] == "research"
        assert group["metadata"]["ownerReferences"][0]["uid"] == pod["metadata"]["ownerReferences"][0]["uid"]

    schedule = once(says("no scheduler named volcano has answered yet"), answer)
    stop = interrupt_when(says("queue is full"))
    error = driver.fail("%worker=1;%gang=volcano;%queue=research\nx = 2", lambda shown: (schedule(shown), stop(shown)))
    assert error.name == "KeyboardInterrupt"
    assert "the run is queued in research by volcano" in str(error)
    eventually(lambda: {each["metadata"]["name"] for each in namespace.ours()} == before, "the gang to go")
    assert driver.run("print(x)").stdout == "1\n"


def test_a_suspended_run_starts_when_its_turn_comes(namespace, driver):
    def admit():
        (job,) = namespace.get("jobs", "-l", "kueue.x-k8s.io/queue-name=research")
        assert not namespace.ours("pods")
        namespace.kubectl("patch", "job", job["metadata"]["name"], "-p", '{"spec": {"suspend": false}}')

    cell = f"%master=1;%worker=1;%gang=kueue;%queue=research\n{RANKS}"
    shown = driver.run(cell, once(says("the run is queued in research by kueue"), admit))
    assert shown.lines == ["[master-0] 0", "[worker-0] 1"]
    driver.run("%release")
    eventually(lambda: not namespace.ours(), "every object to go")


def test_a_queue_has_a_deadline_of_its_own(namespace, driver, shorten):
    shorten(queue=0)
    assert "choose another %queue=" in str(driver.fail("%worker=1;%gang=kueue"))
    # A scheduler that has said nothing may not be there, so that wait is no queue's.
    error = driver.fail("%worker=1;%gang=yunikorn", interrupt_when(says("no scheduler named yunikorn has answered")))
    assert error.name == "KeyboardInterrupt"


def test_a_run_that_is_taken_out_of_its_queue_says_so(namespace, driver):
    withdraw = once(says("is queued"), lambda: namespace.kubectl("delete", "jobs", "--all"))
    assert "removed before its pods ran" in str(driver.fail("%worker=1;%gang=kueue", withdraw))
