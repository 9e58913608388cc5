"""Imported by each process of a Mars worker. Its chunks outlast a kill, so they get names that can be found."""

from __future__ import annotations

import hashlib
import os
from typing import Any

from ..protocol.rank_context import Seat
from ..rank.import_hooks import after_import

_OWN = Seat.current().key + Seat.current().scratch
PREFIX = f"k8s-{hashlib.sha256(_OWN.encode()).hexdigest()[:8]}-"  # macOS allows 30 letters in all


def _name_chunks(storage: Any) -> None:
    storage.SharedMemoryStorage._generate_object_id = staticmethod(lambda: PREFIX + os.urandom(8).hex())


after_import("xorbits._mars.storage.shared_memory", _name_chunks)
