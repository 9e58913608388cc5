"""Small cells, many lines and large arrays, beside ipyparallel on two local engines."""

import contextlib
import functools
import os
from unittest import mock

import ipyparallel
import numpy as np

from benchmarks.timing import compared, interleaved, timed
from sos_k8strain.display.notebook import HEADLESS_VARIABLE
from sos_k8strain.language.peers import Training
from sos_k8strain.runtime.codec import decode
from sos_k8strain.runtime.codec.variables import pack

_ENGINES = """import ipyparallel
cluster = ipyparallel.Cluster(n=2, controller_ip="127.0.0.1", log_level=50)
client = cluster.start_and_connect_sync(activate=True)"""
_LINES = 100_000


@contextlib.contextmanager
def _ipyparallel(setting):
    with setting.notebook("python3") as notebook:
        notebook.run("", _ENGINES)
        try:
            yield notebook
        finally:
            notebook.run("", "cluster.stop_cluster_sync()")


def trivial_cell(setting):
    with contextlib.ExitStack() as stack:
        baseline = stack.enter_context(_ipyparallel(setting))
        local, pods, sos = (stack.enter_context(setting.notebook(name)) for name in ("k8strain", "k8strain", "sos"))
        for notebook, backend in ((local, "local"), (pods, "kubernetes"), (sos, "kubernetes")):
            notebook.run("K8sTrain", setting.header(backend) + "%worker=2")
        cells = [(baseline, "%%px\nx = 1"), (local, "x = 1"), (pods, "x = 1"), (sos, "x = 1")]
        measures = (functools.partial(timed, notebook.run, "K8sTrain", code) for notebook, code in cells)
        theirs, *ours = interleaved(60, *measures, pause=0.1, warm_up=5)
        for where, seconds in zip(
            ("local, kernel alone", "kubernetes, kernel alone", "kubernetes, through SoS"), ours, strict=True
        ):
            yield compared(f"Trivial continued cell, {where}", seconds, "`%%px`, without SoS", theirs)


def bulk(setting):
    # With no thinning, so that both sides deliver every line.
    with mock.patch.dict(os.environ, {HEADLESS_VARIABLE: "1"}), setting.notebook("k8strain") as notebook:
        notebook.run("K8sTrain", "%worker=2\nimport numpy")
        yield _lines(setting, notebook)
        with ipyparallel.Cluster(n=2, controller_ip="127.0.0.1", log_level=50) as client:
            yield from _arrays(setting, notebook, client)


def _lines(setting, notebook):
    code = f"for n in range({_LINES // 2}): print('line', n)"

    def flood(where, text):
        result = []
        seconds = timed(lambda: result.append(where.run("K8sTrain", text)))
        assert str([each["content"] for each in result[0].messages]).count("line ") >= _LINES
        return seconds

    with _ipyparallel(setting) as baseline:
        ours, theirs = interleaved(
            setting.rounds, lambda: flood(notebook, code), lambda: flood(baseline, f"%%px\n{code}")
        )
    return compared(f"{_LINES:,} printed lines", ours, "`%%px`", theirs)


def _arrays(setting, notebook, client):
    """ipyparallel is driven from this process, which spares it the hop through a kernel that ours makes."""
    array = np.random.default_rng(0).random(8_000_000)
    kernel = Training(notebook.manager, notebook.client, lambda _: None, "benchmark")

    def send():
        array[0] += 1  # or it would not be sent again
        kernel.take("array", pack(array, pickles=True))
        notebook.run("K8sTrain", "assert array.size == 8_000_000")

    def push():
        client[:].push({"array": array}, block=True)

    def fetch():
        assert decode(kernel.give("array").data)[-1] == array[-1]

    def pull():
        assert client[0].pull("array", block=True)[-1] == array[-1]

    works = (functools.partial(timed, work) for work in (send, push, fetch, pull))
    sent, pushed, fetched, pulled = interleaved(setting.rounds * 2, *works, pause=0.2)
    yield compared("A 64 MB array in, to two ranks, kernel alone", sent, "ipyparallel's `push`", pushed)
    yield compared("A 64 MB array out, kernel alone", fetched, "ipyparallel's `pull`", pulled)
