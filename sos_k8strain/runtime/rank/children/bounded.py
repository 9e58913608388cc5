"""A pickler that gives up on a large value without copying it."""

from __future__ import annotations

import io
import pickle
from typing import Any


class BoundedPickler(pickle.Pickler):
    def __init__(self, limit: int) -> None:
        self._file = io.BytesIO()
        self._limit = limit
        super().__init__(self._file, pickle.HIGHEST_PROTOCOL)

    def dumps(self, value: Any) -> bytes:
        self.dump(value)
        return self._file.getvalue()

    def reducer_override(self, value: Any) -> Any:
        size = getattr(value, "nbytes", 0) if hasattr(type(value), "nbytes") else 0
        if self._file.tell() + (size if isinstance(size, int) else 0) > self._limit:
            raise ValueError(f"it is over {self._limit >> 20} MiB")
        return NotImplemented
