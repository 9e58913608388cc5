"""Says so when the ranks begin to train with no group, since each then trains a model of its own, with no error."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

from ..reporting import seat
from .own_output import say

_has_checked = False


def check(world_size: int, trainer: str, cure: str) -> None:
    """`world_size` is how many processes the `trainer` knows of."""
    global _has_checked
    _has_checked = True
    if world_size == 1 and seat().world_size > 1 and seat().rank == 0:
        header = "" if _has_torchrun_s_variables() else ", and add %framework=pytorch to the header"
        say(
            f"{trainer} has not joined the {seat().world_size} ranks into a group, so each trains a model of its own. "
            f"To train one together, {cure}{header}."
        )


def watch_optimizers(module: Any) -> None:
    """For a loop that is written by hand. Only its first step runs any of our code."""
    if seat().world_size == 1 or seat().rank or not _has_torchrun_s_variables():
        return
    zero_grad = module.Optimizer.zero_grad

    @functools.wraps(zero_grad)
    def first_zero_grad(*arguments: Any, **options: Any) -> Any:
        if module.Optimizer.zero_grad is first_zero_grad:
            module.Optimizer.zero_grad = zero_grad
        if not _has_checked:
            check(
                seat().world_size if _has_joined() else 1,
                "This code",
                "call torch.distributed.init_process_group() and wrap the model in DistributedDataParallel",
            )
        return zero_grad(*arguments, **options)

    module.Optimizer.zero_grad = first_zero_grad


def _has_joined() -> bool:
    distributed = sys.modules["torch"].distributed
    uses_rpc = getattr(sys.modules.get("torch.distributed.rpc"), "_is_current_rpc_agent_set", bool)
    return bool(distributed.is_available() and (distributed.is_initialized() or uses_rpc()))


def _has_torchrun_s_variables() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ
