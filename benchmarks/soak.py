"""500 cells through one kernel, with seeded faults. It fails on a hang, a wrong line, a leak or growth."""

import contextlib
import json
import os
import random
import re
import signal
import threading
import time
from collections import Counter
from pathlib import Path

from support.outside import eventually
from support.proxy import Proxy

from benchmarks.timing import row

CELLS = 500
_LINES = 30
_GROWTH = 1.25  # at most, from the hundredth cell to the last
_WEIGHTS = {
    "continue": 50,
    "restart": 15,
    "cut": 12,
    "outage": 3,
    "stall": 1,
    "exception": 3,
    "interrupt": 3,
    "timeout": 2,
    "kill_rank": 4,
    "delete_pod": 2,
    "evict_pod": 2,
    "detach": 1.5,
    "kill_kernel": 1.5,
}
# A starting cell makes `cells` anew, and each cell adds one to it, so a cell that ran twice would show.
_CODE = """import os, time, k8strain
cells = globals().get("cells", 0) + 1
for n in range({lines}):
    print("cell", cells, "attempt", k8strain.attempt, "line", n)
    time.sleep(0.01)
    if n == 10 and k8strain.attempt == 0: {midway}
"""
_HOLD = "print('holding'); time.sleep(600)"


def soak(setting):
    began, memory = time.monotonic(), []
    kinds = random.Random(0).choices(list(_WEIGHTS), list(_WEIGHTS.values()), k=CELLS)
    with contextlib.closing(Proxy.before(setting.namespace)) as proxy, setting.notebook("k8strain") as notebook:
        cells = _Cells(setting, proxy, notebook)
        for number, kind in enumerate(["restart", *kinds[1:]], 1):
            try:
                getattr(cells, f"do_{kind}")()
            except BaseException as error:
                raise AssertionError(f"cell {number}, {kind}") from error
            if number in (100, 300, CELLS):
                time.sleep(2)  # for the last pool's threads to end
                memory.append(_footprint(notebook.manager.provisioner.pid))
    eventually(lambda: not setting.namespace.ours(), "every object to go")
    counts = ", ".join(
        f"{count} {kind.replace('_', ' ')}" for kind, count in Counter(["restart", *kinds[1:]]).most_common()
    )
    assert all(late <= early * _GROWTH for early, late in zip(memory[0], memory[-1], strict=True)), memory
    sizes = "; ".join("{:.0f} MB, {} threads, {} descriptors".format(*each) for each in memory)
    summary = f"{cells.lines:,} lines checked; kernel after 100, 300 and {CELLS} cells: {sizes}"
    yield row(f"Soak: {counts}", f"{time.monotonic() - began:.0f} s", "", "", summary)


def _footprint(pid):
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    megabytes = int(status["VmRSS"].split()[0]) * 1024 / 1e6
    return megabytes, int(status["Threads"]), len(os.listdir(f"/proc/{pid}/fd"))


class _Cells:
    def __init__(self, setting, proxy, notebook):
        self.lines = 0
        self._setting, self._proxy, self._notebook = setting, proxy, notebook
        self._header = setting.header("kubernetes") + "%worker=2;%retries=1\n"
        self._count = self._attempt = 0

    def do_continue(self, fault=None):
        self._count += 1
        self._check(self._run("", "pass", fault), {self._attempt: _LINES})

    def do_restart(self):
        self._count, self._attempt = 1, 0
        self._check(self._run(self._header, "pass"), {0: _LINES})

    def do_cut(self):
        self.do_continue(self._proxy.cut)

    def do_stall(self):
        self.do_continue(self._proxy.stall)

    def do_outage(self):
        back = threading.Timer(3, setattr, (self._proxy, "open", True))
        self.do_continue(lambda: (self._proxy.go_away(), back.start()))
        back.join()

    def do_exception(self):
        self._stopped("", "1 / 0", None, "ZeroDivisionError")

    def do_interrupt(self):
        self._stopped("", _HOLD, self._notebook.manager.interrupt_kernel, "KeyboardInterrupt")

    def do_timeout(self):
        self._stopped("%timeout=2s\n", _HOLD, None, "TimeoutError")

    def do_kill_rank(self):
        self._retried("k8strain.rank == 1 and os.kill(os.getpid(), 9); time.sleep(600)", None)

    def do_delete_pod(self):
        self._retried(_HOLD, lambda: self._setting.namespace.kubectl("delete", "pod", self._pod(), "--wait=false"))

    def do_evict_pod(self):
        def evict():
            namespace, pod = self._setting.namespace, self._pod()
            eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}})
            path = f"/api/v1/namespaces/{namespace.name}/pods/{pod}/eviction"
            namespace.kubectl("create", "--raw", path, "-f", "-", stdin=eviction)

        self._retried(_HOLD, evict)

    def do_detach(self):
        self._count, self._attempt = 1, 0
        self._run(self._header + "%retries=0;%detach=true\n", "pass")
        self._check(self._notebook.run("K8sTrain", "%attach"), {0: _LINES})

    def do_kill_kernel(self):
        self._count, self._attempt = 1, 0
        with self._setting.notebook("k8strain") as victim:
            victim.client.execute(self._header + _CODE.format(lines=_LINES, midway="time.sleep(1)"))
            heard = ""
            while "line 5" not in heard:
                heard += str(victim.client.get_iopub_msg(timeout=180)["content"])
            victim.manager.signal_kernel(signal.SIGKILL)
        name = re.search(r"Run (run-\w+)", heard)[1]
        self._check(self._notebook.run("K8sTrain", f"%attach {name}"), {0: _LINES})

    def _stopped(self, setting, midway, fault, error):
        self._count, self._attempt = 1, 0
        self._check(self._run(self._header + setting, midway, fault, error), {0: 11})

    def _retried(self, midway, fault):
        self._count, self._attempt = 1, 1
        self._check(self._run(self._header, midway, fault), {0: 11, 1: _LINES})

    def _run(self, header, midway, fault=None, error=None):
        due = [fault] if fault else []

        def on_output(result):
            if due and (midway != _HOLD or result.stdout.count("holding") == 2):
                due.pop()()

        result = self._notebook.attempt("K8sTrain", header + _CODE.format(lines=_LINES, midway=midway), on_output)
        assert result.reply.get("ename") == error, result.error
        return result

    def _check(self, result, lines_by_attempt):
        expected = [
            f"cell {self._count} attempt {at} line {n}" for at, end in lines_by_attempt.items() for n in range(end)
        ]
        for label in ("[worker-0] ", "[worker-1] "):
            lines = [line.removeprefix(label) for line in result.stdout.splitlines() if line.startswith(label + "cell")]
            assert lines == expected, result.stdout
            self.lines += len(lines)

    def _pod(self):
        """One of the newest pool's."""
        pods = [pod["metadata"] for pod in self._setting.namespace.ours("pods")]
        return max((pod for pod in pods if "deletionTimestamp" not in pod), key=lambda pod: pod["creationTimestamp"])[
            "name"
        ]
