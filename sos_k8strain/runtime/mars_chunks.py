"""Imported by each process of a Mars worker. Its chunks outlast a kill, so they get names that can be found."""

from __future__ import annotations

import hashlib
import sys
from multiprocessing import shared_memory

from .seat import Seat

_OWN = Seat.current().key + Seat.current().scratch
PREFIX = f"/k8strain-{hashlib.sha256(_OWN.encode()).hexdigest()[:12]}-"

if sys.platform == "linux":  # macOS allows only short names
    vars(shared_memory).update(_SHM_NAME_PREFIX=PREFIX, _SHM_SAFE_NAME_LENGTH=len(PREFIX) + 16)
