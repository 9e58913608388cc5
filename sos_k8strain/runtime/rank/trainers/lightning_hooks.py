"""Lightning. A callback follows `self.log`: a logger would hear of few steps, and would move the checkpoints."""

from __future__ import annotations

import functools
import itertools
import os
import sys
from collections.abc import Mapping
from typing import Any

from ..reporting import seat
from . import alone, reports

_fabric_calls = itertools.count()


class _Reporter:
    """Reads the metrics only where Lightning has computed them already, so that it causes no collective."""

    def __init__(self) -> None:
        self._seen: dict[str, Any] = {}
        self._axes: dict[str, int] = {}

    @reports.guarded
    def on_fit_start(self, trainer: Any, *_: Any) -> None:
        alone.check(trainer.world_size, "Lightning", f"pass {_arguments_for_a_group()} to Trainer")

    @reports.guarded
    def _begin(self, trainer: Any, *_: Any) -> None:
        if trainer.state.fn != "fit" or not self._axes:
            self._axes = {"step": trainer.global_step, "epoch": trainer.current_epoch}

    @reports.guarded
    def _report(self, trainer: Any, *_: Any) -> None:
        self._send_new(trainer, trainer.callback_metrics)

    @reports.guarded
    def on_train_batch_start(self, trainer: Any, *_: Any) -> None:
        self._send_new(trainer, trainer.callback_metrics)  # logged after our last turn, as the last epoch's means are
        self._axes = {"step": trainer.global_step, "epoch": trainer.current_epoch}

    @reports.guarded
    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        self._send_new(trainer, trainer.callback_metrics, is_due=_is_due(trainer, self._axes["step"]))

    @reports.guarded
    def on_validation_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: Any, index: int, *_: Any) -> None:
        self._send_new(trainer, trainer.logged_metrics, is_due=_is_due(trainer, index))

    on_train_start = on_validation_start = on_test_start = _begin
    on_train_end = on_validation_end = on_test_end = _report
    on_test_batch_end = on_validation_batch_end

    def _send_new(self, trainer: Any, metrics: Mapping[str, Any], *, is_due: bool = True) -> None:
        new = {name: value for name, value in metrics.items() if not _is_same(value, self._seen.get(name))}
        self._seen.update(new)
        new = {name: value for name, value in new.items() if not _is_an_alias(name, new)}
        if new and is_due and not trainer.sanity_checking:
            reports.send({**self._axes, **new}, is_main=trainer.is_global_zero)


def adjust(package: str, module: Any) -> None:
    reports.follow(module.Trainer, "__init__", functools.partial(_add_reporter, package))


def adjust_fabric(module: Any) -> None:
    reports.follow(module.Fabric, "log_dict", _on_fabric_log)
    reports.follow(module.Fabric, "launch", _on_fabric_launch)


def _add_reporter(package: str, trainer: Any, *_: Any, **__: Any) -> None:
    if not getattr(trainer, "barebones", False):
        # Lightning keeps its checkpoints' callbacks last, and the user's keep their places.
        checkpoint = sys.modules[f"{package}.callbacks"].Checkpoint
        place = sum(not isinstance(each, checkpoint) for each in trainer.callbacks)
        trainer.callbacks.insert(place, _reporter_class(package)())


@functools.cache
def _reporter_class(package: str) -> type:
    callback = sys.modules[f"{package}.callbacks"].Callback
    # A pickled Trainer gets a callback that does nothing, so that it loads where we are not.
    return type("K8sTrainMetrics", (_Reporter, callback), {"__reduce__": lambda _: (callback, ())})


def _is_same(value: Any, earlier: Any) -> bool:
    """Each `log` makes a new tensor, though its number may be the same. Each reading makes a new view of the last."""
    return value is earlier or (hasattr(earlier, "data_ptr") and value.data_ptr() == earlier.data_ptr())


def _is_an_alias(name: str, metrics: Mapping[str, Any]) -> bool:
    """With both `on_step` and `on_epoch`, the bare name repeats now one value and now the other."""
    return any(_is_same(metrics[name], metrics.get(name + ending)) for ending in ("_step", "_epoch"))


def _is_due(trainer: Any, step: int) -> bool:
    """Reading a number on a GPU waits for the device, so there we keep to the loggers' steps."""
    every = trainer.log_every_n_steps
    return bool(trainer.strategy.root_device.type == "cpu" or (every and (step + 1) % every == 0))


def _on_fabric_log(fabric: Any, metrics: Mapping[str, Any], step: Any = None) -> None:
    reports.send({"step": next(_fabric_calls) if step is None else step, **metrics}, is_main=fabric.is_global_zero)


def _on_fabric_launch(fabric: Any, *_: Any, **__: Any) -> None:
    alone.check(fabric.world_size, "Fabric", f"pass {_arguments_for_a_group()} to Fabric")


def _arguments_for_a_group() -> str:
    devices = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    return f'strategy="ddp", devices={devices}, num_nodes={seat().world_size // devices}'
