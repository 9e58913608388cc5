"""An edited Trainer or Lightning cell on two warm pods, until the notebook has its end, against torchrun here."""

import functools
import itertools
import os
import re
import time
from pathlib import Path
from unittest import mock

from support import libraries
from support.outside import code_block

from benchmarks import baselines
from benchmarks.starting import HEADER
from benchmarks.timing import compared, interleaved

EXAMPLES = {"Trainer": "TrainingArguments(\n", "Lightning": "L.LightningModule"}
# torchrun's time ends here, without the exit of its processes, in which gloo can abort.
_ENDING = 'import time\nprint(f"ended@{time.time()} of {torch.distributed.get_world_size()}\\n", end="", flush=True)\n'
_EXIT = "torch.distributed.barrier()\nimport os; os._exit(0)\n"
_edits = itertools.count(1)


def _edited(mark):
    code = code_block("docs/guides/trainers.md", mark).removeprefix(HEADER)
    return code.replace("=0.01", f"={0.01 + next(_edits) / 1e5}") + _ENDING


def _ended(output):
    first, second = map(float, re.findall(r"ended@([\d.]+) of 2", output))
    return max(first, second)


def _cell(notebook, header, mark, launches):
    code = _edited(mark)
    if launches:
        Path("train.py").write_text(code)
    began = time.time()
    _ended(notebook.run("K8sTrain", header + ("%launch train.py" if launches else code)).stdout)
    return time.time() - began


def _torchrun(mark):
    code = _edited(mark).replace("devices=1, num_nodes=2", "devices=2, num_nodes=1") + _EXIT
    with mock.patch.dict(os.environ, libraries.environ("trainers")):
        began = time.time()
        return _ended(baselines.torchrun(code)) - began


def rerun(setting):
    header = setting.header("kubernetes") + f"%image={libraries.image('trainers')}\n" + HEADER
    header += "".join(f"%environ={each}\n" for each in libraries.variables("trainers", "kubernetes"))
    for name, mark in EXAMPLES.items():
        with setting.notebook() as notebook:
            ours = (functools.partial(_cell, notebook, header, mark, launches) for launches in (False, True))
            theirs = functools.partial(_torchrun, mark)
            cells, scripts, plain = interleaved(setting.rounds, *ours, theirs, pause=2, warm_up=2)
        yield compared(f"Edited {name} cell, to its end", cells, "torchrun", plain)
        yield compared("The same, through `%launch`", scripts, "the same", plain)
