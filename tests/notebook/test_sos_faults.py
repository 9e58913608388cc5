"""Each workaround in language/sos_internals.py, on and off. When SoS fixes a fault, its "off" case fails."""

import importlib.util
import re
import sys
from pathlib import Path

import pytest
from support.wheels import make_wheel

from sos_k8strain.language import sos_internals

SOS_WITHOUT = """
from sos_k8strain.language import sos_internals
sos_internals.{workaround} = lambda kernel: None
sos_internals.launch_on_loopback()
"""
# Listens from the start and answers late, so it always finds several of Jupyter's start-up probes waiting.
SLOW_KERNEL = """
import time
from ipykernel.ipkernel import IPythonKernel
from ipykernel.kernelapp import IPKernelApp

class Slow(IPythonKernel):
    delays = [2.5, 1, 1, 1]

    async def kernel_info_request(self, *arguments):
        time.sleep(self.delays.pop(0) if self.delays else 0)
        await super().kernel_info_request(*arguments)

IPKernelApp.launch_instance(kernel_class=Slow, log_level="ERROR")
"""


@pytest.fixture(params=[True, False], ids=["on", "off"])
def worked_around(request):
    return request.param


@pytest.fixture
def start(worked_around, open_notebook):
    """Only the one workaround is off. On a busy machine, any first cell needs the one for slow subkernels."""

    def start_with_or_without(workaround):
        argv = [sys.executable, "-c", SOS_WITHOUT.format(workaround=workaround.__name__), "-f", "{connection_file}"]
        return open_notebook(argv=None if worked_around else argv)

    return start_with_or_without


def test_a_slow_subkernel_s_first_cell_loses_its_output(worked_around, start, add_kernel):
    argv = [sys.executable, "-c", SLOW_KERNEL, "-f", "{connection_file}"]
    add_kernel("python3", {"argv": argv, "display_name": "Python 3", "language": "python"})
    result = start(sos_internals._drain_stale_replies).run("Python3", "import time; time.sleep(1); print('first')")
    assert (result.stdout == "first\n") is worked_around


def test_sos_wakes_a_thousand_times_a_second_while_it_waits(worked_around, start):
    notebook = start(sos_internals._wait_without_polling)
    notebook.run("K8sTrain", "import time")

    def naps():
        status = Path(f"/proc/{notebook.manager.provisioner.pid}/status").read_text()
        return int(re.search(r"\nvoluntary_ctxt_switches:\s*(\d+)", status)[1])

    before = naps()
    notebook.run("K8sTrain", "time.sleep(3)")
    assert (naps() - before < 300) is worked_around


def test_an_alias_gets_the_wrong_value(worked_around, start):
    notebook = start(sos_internals._move_values_ourselves)
    notebook.run("Python3", "train, data = 'wanted', 'wrong'")
    got = notebook.run("K8sTrain", "%get train --from Python3 --as data\nprint(data)").stdout
    notebook.run("Python3", "%put train --to K8sTrain --as other\nother = 'wrong'")
    put = notebook.run("K8sTrain", "print(other)").stdout
    assert got == put == ("wanted\n" if worked_around else "wrong\n")

    notebook.run("K8sTrain", "best, model = 'wanted', 'wrong'")
    assert notebook.run("Python3", "%get best --from K8sTrain --as model\nprint(model)").stdout == got


def test_a_cell_runs_after_its_get_has_failed(worked_around, start):
    result = start(sos_internals._move_values_ourselves).attempt("K8sTrain", "%get missing\nprint('ran')")
    assert (result.reply["status"], result.stdout) == (("error", "") if worked_around else ("ok", "ran\n"))


@pytest.mark.parametrize("r_first", [True, False])
def test_a_slow_r_keeps_its_first_output(r_kernel, add_kernel, open_notebook, r_first):
    add_kernel("ir", {**r_kernel, "argv": ["sh", "-c", 'sleep 2; exec "$@"', "sh", *r_kernel["argv"]]})
    notebook = open_notebook()
    if r_first:
        assert notebook.run("R", "cat('first')").stdout == "first"
    notebook.run("K8sTrain", "accuracy = 0.5")
    assert notebook.run("R", "%get accuracy --from K8sTrain\ncat(accuracy)").stdout == "0.5"


def test_a_first_line_is_taken_otherwise_than_meant(worked_around, start, project):
    notebook = start(sos_internals._adjust_magic_lines)
    notebook.run("K8sTrain", "history, key = {'key': 'wanted', 'other': 'wrong'}, 'other'")
    got = notebook.run("Python3", '%get history["key"] --from K8sTrain --as a\nprint(a)').stdout
    assert got == ("wanted\n" if worked_around else "wrong\n")
    assert ("`%launch SCRIPT" in notebook.fail("K8sTrain", "%run train.py\npass").error) is worked_around
    if worked_around:  # or it would go into the environment of these tests
        notebook.run("K8sTrain", f"!pip install -q {make_wheel(project, 'tiny')}\nimport tiny")
        assert importlib.util.find_spec("tiny") is None
