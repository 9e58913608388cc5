"""Hugging Face's Trainer, Lightning and Accelerate: their metrics, their own output, and ranks that train alone."""

from __future__ import annotations

import functools

from ..import_hooks import after_import
from . import accelerate_hooks, alone, lightning_hooks, own_output, transformers_hooks


def install() -> None:
    own_output.install()
    after_import("torch.optim.optimizer", alone.watch_optimizers)
    after_import("transformers.trainer_callback", transformers_hooks.adjust)
    after_import("accelerate.accelerator", accelerate_hooks.adjust)
    for package in ("lightning.pytorch", "pytorch_lightning"):
        after_import(f"{package}.trainer.trainer", functools.partial(lightning_hooks.adjust, package))
    for package in ("lightning.fabric", "lightning_fabric"):
        after_import(f"{package}.fabric", lightning_hooks.adjust_fabric)
