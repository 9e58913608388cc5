"""Gives a fork its own copy of what a new interpreter's imports would have drawn at random, or read from its rank."""

from __future__ import annotations

import contextlib
import os
import random
import sys
import weakref
from collections.abc import Iterator
from typing import Any

# These modules keep the rank in `rank_zero_only.rank`, from that variable.
RANK_READERS = {
    "lightning.fabric.utilities.rank_zero": "RANK",
    "lightning_fabric.utilities.rank_zero": "RANK",
    "torchmetrics.utilities.prints": "LOCAL_RANK",
}
RANK_VARIABLES = frozenset(RANK_READERS.values())
_unseeded: weakref.WeakSet[random.Random] = weakref.WeakSet()


@contextlib.contextmanager
def noting_generators() -> Iterator[None]:
    """`datasets` has one that names its cached files. If that repeated itself, a run would be given the last run's."""
    kind: Any = random.Random
    seed = kind.seed

    def note(generator: random.Random, a: Any = None, version: int = 2) -> None:
        (_unseeded.add if a is None else _unseeded.discard)(generator)
        seed(generator, a, version)

    kind.seed = note
    try:
        yield
    finally:
        kind.seed = seed


def reseed() -> None:
    """The module `random` does this for its own generator at a fork."""
    for generator in _unseeded:
        generator.seed()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()  # the CPU's alone: torch.seed() would reach for GPUs
    for package in filter(None, map(sys.modules.get, ("multiprocessing", "multiprocess"))):
        package.current_process().authkey = os.urandom(32)


def read_rank() -> None:
    for name, variable in RANK_READERS.items():
        with contextlib.suppress(KeyError, AttributeError, ValueError):
            sys.modules[name].rank_zero_only.rank = int(os.environ[variable])
