"""The layout of the agent's folder. What belongs to a run goes when the next one starts."""

from __future__ import annotations

import os

from .copies import Copies
from .overlay import Overlay
from .seat import Seat
from .trees import inside, remove_tree, write_text
from .workspace import Workspace

COPIES = "inputs"


class PoolFolder:
    def __init__(self, root: str) -> None:
        self.root = os.path.realpath(root)
        self._run = os.path.join(self.root, "run")
        self._cells = os.path.join(self._run, "cells")
        self.output = os.path.join(self._run, "output")
        self.copies = Copies(os.path.join(self.root, COPIES))
        self.workspace = Workspace(os.path.join(self.root, "work"))
        self.overlay = Overlay(self.root)

    def clear_for_run(self, keep: list[str]) -> None:
        self.copies.keep_only(keep)
        remove_tree(self._run)
        os.makedirs(self.output, exist_ok=True)

    def seat(self, rank: int, world_size: int) -> Seat:
        scratch = os.path.join(self._run, f"rank-{rank}")
        os.makedirs(scratch, exist_ok=True)
        return Seat(
            rank=rank,
            world_size=world_size,
            attempt=0,
            output=self.output,
            scratch=scratch,
            cells=self._cells,
            workspace=self.workspace.root,
            packages=self.overlay.packages,
            pip=self.overlay.pip,
        )

    def write_cell(self, name: str, code: bytes) -> str:
        path = inside(self._cells, name)
        write_text(path, code.decode())
        return path

    def has_output(self) -> bool:
        try:
            with os.scandir(self.output) as entries:
                return any(entries)
        except OSError:
            return False
