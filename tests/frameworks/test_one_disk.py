"""Trainer and Lightning read what other pods have saved. Where it cannot, Trainer only warns."""

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.usually_on("kubernetes")]

TRAINER = """%framework=pytorch;%worker=2
import os
import torch
from transformers import Trainer, TrainingArguments, set_seed
import k8strain

class Line(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.w, self.noise = torch.nn.Parameter(torch.zeros(4)), torch.nn.Dropout(0.3)

    def forward(self, x, labels):
        return {"loss": (self.noise(x * self.w) - labels).square().mean()}

def train(folder, resume=None, **options):
    set_seed(k8strain.rank)
    rows, held = ([{"x": torch.ones(4), "labels": torch.full((4,), goal)}] * 8 for goal in (3.0, 0.0))
    arguments = TrainingArguments(
        str(folder), use_cpu=True, ddp_backend="gloo", report_to=[], disable_tqdm=True, seed=k8strain.rank, data_seed=0,
        num_train_epochs=4, per_device_train_batch_size=2, learning_rate=0.1, save_strategy="epoch", **options,
    )
    trainer = Trainer(Line(), arguments, train_dataset=rows, eval_dataset=held)
    trainer.train(resume_from_checkpoint=resume)
    return trainer

trainer = train("best", eval_strategy="epoch", load_best_model_at_end=True, save_total_limit=2)
best = trainer.model.w.tolist()
"""
RESUMED = """straight = train(k8strain.output_dir).model.w.tolist()
torch.distributed.barrier()
resumed = train(k8strain.output_dir, str(k8strain.output_dir / "checkpoint-4")).model.w.tolist()
if k8strain.rank == 0:
    trainer.save_model("alone")
torch.distributed.all_reduce(torch.zeros(1))
assert os.path.exists("alone/model.safetensors")
"""
LIGHTNING = """import lightning
from lightning.pytorch.callbacks import ModelCheckpoint

class Lit(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.w = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, x):
        return (self.w - 3).square()

    def validation_step(self, x):
        self.log("distance", (self.w - 1).abs(), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.25)

fitter = lightning.Trainer(
    accelerator="cpu", strategy="ddp", num_nodes=2, max_epochs=3, callbacks=[ModelCheckpoint(monitor="distance")],
    enable_progress_bar=False, enable_model_summary=False,
)
lit, rows = Lit(), torch.utils.data.DataLoader(torch.ones(2))
fitter.fit(lit, rows, rows)
fitter.validate(lit, rows, ckpt_path="best", verbose=False)
"""


def test_best_and_resumed_checkpoints_are_the_same_on_every_pod(backend, provide, driver, assert_on_two_nodes):
    provide("trainers")
    driver.run(TRAINER)
    assert_on_two_nodes()
    saved = "__import__('safetensors.torch').torch.load_file('best/checkpoint-2/model.safetensors')['w'].tolist()"
    assert driver.take("by_rank.best") == [driver.take(saved)] * 2
    assert driver.take("by_rank.sorted(os.listdir('best'))") == [["checkpoint-2", "checkpoint-8"]] * 2
    driver.run(RESUMED)
    assert driver.take("by_rank.resumed") == [driver.take("straight")] * 2
    assert (driver.take("k8strain.output_dir") / "checkpoint-8/rng_state_1.pth").is_file()
    driver.run(LIGHTNING)
    assert driver.take("by_rank.lit.w.item()") == [1.5, 1.5]
