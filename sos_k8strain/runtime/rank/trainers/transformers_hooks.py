"""Hugging Face's Trainer. We hear its callbacks' events after all of the user's, and are not in their list."""

from __future__ import annotations

from typing import Any

from . import alone, reports


def adjust(trainer_callback: Any) -> None:
    reports.follow(trainer_callback.CallbackHandler, "on_train_begin", _on_train_begin)
    reports.follow(trainer_callback.CallbackHandler, "on_log", _on_log)


def _on_train_begin(handler: Any, args: Any, *_: Any, **__: Any) -> None:
    alone.check(args.world_size, "Trainer", 'pass use_cpu=True, ddp_backend="gloo" to TrainingArguments')


def _on_log(handler: Any, args: Any, state: Any, *_: Any, **__: Any) -> None:
    """The history has the step too, and no callback has rounded or removed its values."""
    if state.log_history:
        reports.send({"step": state.global_step, **state.log_history[-1]}, is_main=state.is_world_process_zero)
