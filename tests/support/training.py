"""A DDP cell that saves checkpoints and resumes from them. It needs the input `rate` and the module `shapes`."""

RESUMABLE = """%framework=pytorch;%worker=2
import os, time
import torch
import k8strain, shapes

torch.distributed.init_process_group("gloo")
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(shapes.WIDTH, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=float(rate.read_text()))
checkpoint, first = k8strain.output_dir / "last.pt", 0
if checkpoint.exists():
    first, saved_model, saved_optimizer = torch.load(checkpoint)
    model.load_state_dict(saved_model)
    optimizer.load_state_dict(saved_optimizer)
print("attempt", k8strain.attempt, "from", first)
for step in range(first, 30):
    pass  # trouble
    x = torch.rand(16, shapes.WIDTH, generator=torch.Generator().manual_seed(2 * step + k8strain.rank))
    optimizer.zero_grad()
    (model(x) - x.sum(1, keepdim=True)).square().mean().backward()
    optimizer.step()
    if step % 10 == 9 and k8strain.rank == 0:
        torch.save((step + 1, model.state_dict(), optimizer.state_dict()), checkpoint.with_suffix(".new"))
        checkpoint.with_suffix(".new").replace(checkpoint)
weights = model.module.weight.tolist()
"""
# DDP and PyTorch's optimizers import its compiler, which more than doubles the cost of every new pod.
RESUMABLE_BY_HAND = """%framework=pytorch;%worker=2
import os, time
import torch
import k8strain, shapes

torch.distributed.init_process_group("gloo")
checkpoint = k8strain.output_dir / "last.pt"
first, (weight, momentum) = torch.load(checkpoint) if checkpoint.exists() else (0, torch.zeros(2, shapes.WIDTH))
print("attempt", k8strain.attempt, "from", first)
for step in range(first, 30):
    pass  # trouble
    x = torch.rand(16, shapes.WIDTH, generator=torch.Generator().manual_seed(2 * step + k8strain.rank))
    gradient = x.T @ (x @ weight - x.sum(1)) / 16
    torch.distributed.all_reduce(gradient)
    momentum = 0.9 * momentum + gradient
    weight = weight - float(rate.read_text()) * momentum
    if step % 10 == 9 and k8strain.rank == 0:
        torch.save((step + 1, (weight, momentum)), checkpoint.with_suffix(".new"))
        checkpoint.with_suffix(".new").replace(checkpoint)
weights = weight.tolist()
"""

# Each rank saves its own shard of a checkpoint in each of the `FOLDERS`, and needs every rank's to resume.
SHARDED = """%framework=pytorch;%worker=2
import os, pathlib, shutil, time
import torch.distributed as dist
import k8strain

dist.init_process_group("gloo")
folders, rank, attempt = FOLDERS, k8strain.rank, k8strain.attempt
found = [{str(path.relative_to(each)): path.read_text() for path in each.glob("step-*/*")} for each in folders]
expected = {f"step-{attempt - 1}/{each}": f"{attempt - 1} {each}" for each in range(2) if attempt}
assert found == [expected] * len(folders), found
dist.barrier()
pass  # trouble
for folder in folders:
    (folder / f"step-{attempt}").mkdir(parents=True, exist_ok=True)
    (folder / f"step-{attempt}/{rank}").write_text(f"{attempt} {rank}")
    dist.barrier()
    if rank == 0 and attempt:
        shutil.rmtree(folder / f"step-{attempt - 1}")
dist.barrier()
print("saved", attempt)
time.sleep(600 * (attempt < int(os.environ["TORCHELASTIC_MAX_RESTARTS"])))
"""


def delete_pod(driver, namespace, label):
    name = driver.session.run.pool.pods[label].name.split()[0]
    namespace.kubectl("delete", "pod", name, "--force", "--grace-period=0")
