"""Twenty edits of each of two MNIST models, against building an image for each edit. No failure is injected."""

import contextlib
import secrets
import time

from benchmarks import baselines, training
from benchmarks.images import Builder
from benchmarks.starting import CLEAN_EXIT, HEADER
from benchmarks.timing import row

_EDITS = [(width, lr) for width in (1, 2, 3, 4) for lr in (3e-4, 1e-3, 2e-3, 3e-3, 5e-3)]
_MODELS = {
    "a dense network": lambda width: training.MLP.format(width=64 * width),
    "a convolutional network": lambda width: (
        f"nn.Conv2d(1, {4 * width}, 5, stride=2), nn.ReLU(), nn.Conv2d({4 * width}, 16, 3, stride=2), nn.ReLU(), "
        "nn.Flatten(), nn.Linear(400, 10)"
    ),
}


def edits(setting):
    jobs = baselines.Jobs(setting.namespace, setting.mnist)
    with contextlib.closing(Builder(setting.namespace.cluster.image)) as builder:
        for name, layers in _MODELS.items():
            # A new notebook, so that our total includes starting the kernel and the pods and copying the data.
            with setting.notebook() as notebook:
                ours, theirs = [], []
                for width, lr in _EDITS:
                    code = training.code(layers(width), lr)
                    ours.append(_in_notebook(setting, notebook, code, first=not ours))
                    time.sleep(5 if len(ours) == 1 else 2)  # or the baseline would share the cores with our fork server
                    theirs.append(_by_image(builder, jobs, code))
            yield _summary(name, ours, theirs)


def _in_notebook(setting, notebook, code, first):
    began = time.time()
    if first:
        training.give_data(notebook, setting.mnist)
    output = notebook.attempt("K8sTrain", setting.header("kubernetes") + HEADER + training.ONE_THREAD + code).stdout
    return _outcome(output, began)


def _by_image(builder, jobs, code):
    began = time.time()
    image = f"k8strain.test/edit:{secrets.token_hex(4)}"
    builder.build(image, {"train.py": f"data = '/data'\n{code}{CLEAN_EXIT}".encode()})
    return _outcome(jobs.run(image=image)[0], began)


def _outcome(output, began):
    """The seconds from the edit to the end of training, and the last loss; no loss if it failed."""
    _, ended, loss = training.result(output) or (None, time.time(), None)
    return ended - began, loss


def _summary(name, ours, theirs):
    totals = [sum(seconds for seconds, _ in side) for side in (ours, theirs)]
    cells = [
        f"{total:.0f} s in all; {sum(loss is not None for _, loss in side)} succeeded"
        for total, side in zip(totals, (ours, theirs), strict=True)
    ]
    same = sum(a is not None and a == b for (_, a), (_, b) in zip(ours, theirs, strict=True))
    summary = f"{1 - totals[0] / totals[1]:.0%} less time; the same loss in {same} of {len(ours)}"
    return row(
        f"{len(ours)} edits of {name}, one epoch each", cells[0], "an image and a Job for each", cells[1], summary
    )
