"""One epoch of MNIST that prints at every step. The ranks time their own loop."""

import functools
import re

from benchmarks import baselines
from benchmarks.starting import CLEAN_EXIT, HEADER
from benchmarks.timing import interleaved, ratio, row, spread

MLP = "nn.Flatten(), nn.Linear(784, {width}), nn.ReLU(), nn.Linear({width}, 10)"
_CODE = """import gzip, time
import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

def read(kind, header):
    with gzip.open(f"{{data}}/train-{{kind}}-ubyte.gz") as file:
        return torch.from_numpy(np.frombuffer(file.read(), np.uint8, offset=header).copy())

dist.init_process_group("gloo")
dataset = TensorDataset(read("images-idx3", 16).reshape(-1, 1, 28, 28), read("labels-idx1", 8).long())
torch.manual_seed(0)
model = nn.parallel.DistributedDataParallel(nn.Sequential({layers}))
optimizer = torch.optim.Adam(model.parameters(), lr={lr})
dist.barrier()
began = time.time()
for step, (x, y) in enumerate(DataLoader(dataset, batch_size=64, sampler=DistributedSampler(dataset, seed=0))):
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(x / 255), y)
    loss.backward()
    optimizer.step()
    print(f"step={{step}} loss={{loss.item():.4f}}\\n", end="")
if dist.get_rank() == 0:
    print(f"trained@{{began}}@{{time.time()}}@{{loss.item()}} of {{dist.get_world_size()}}\\n", end="", flush=True)
"""
ONE_THREAD = "%environ=OMP_NUM_THREADS=1\n"


def code(layers, lr):
    return _CODE.format(layers=layers, lr=lr)


def result(output):
    """When the loop began and ended, and the last loss; None if the run did not get there."""
    match = re.search(r"trained@(\S+)@(\S+)@(\S+) of 2", output)
    return match and tuple(map(float, match.groups()))


def give_data(notebook, folder):
    notebook.run("SoS", f"%put data --to K8sTrain\nimport pathlib\ndata = pathlib.Path({str(folder)!r})")


def one_epoch(setting):
    text = code(MLP.format(width=256), 1e-3)
    jobs = baselines.Jobs(setting.namespace, setting.mnist)
    for backend, name, baseline in (
        ("kubernetes", "torchrun in a Job", lambda: jobs.run(f"data = '/data'\n{text}{CLEAN_EXIT}")[0]),
        ("local", "torchrun", lambda: baselines.torchrun(f"data = {str(setting.mnist)!r}\n{text}{CLEAN_EXIT}")),
    ):
        with setting.notebook() as notebook:
            give_data(notebook, setting.mnist)
            cell = functools.partial(notebook.run, "K8sTrain", setting.header(backend) + HEADER + ONE_THREAD + text)
            outputs = interleaved(setting.rounds, lambda cell=cell: cell().stdout, baseline, pause=2)
        ours, theirs = ([end - start for start, end, _ in map(result, each)] for each in outputs)
        losses = {result(output)[2] for each in outputs for output in each}
        summary = (
            f"{ratio(theirs, ours):.2f} of its throughput; {'the same loss' if len(losses) == 1 else 'LOSSES DIFFER'}"
        )
        yield row(f"One MNIST epoch, printing every step, on {backend}", spread(ours), name, spread(theirs), summary)
