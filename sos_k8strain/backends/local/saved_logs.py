"""The logs that a run kept in its `%output`, seen as a pool whose pods have ended."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from sos_k8strain.backends.contract import FoundPool
from sos_k8strain.backends.local.files import PoolFiles, lines_of
from sos_k8strain.backends.local.pods import LocalPods
from sos_k8strain.backends.pod_exit import ExitKind, PodExit
from sos_k8strain.core.record import RunRecord
from sos_k8strain.runtime.protocol.paths import RECORD_FILE, kept_stem


class _SavedPods(LocalPods):
    def __init__(self, folder: Path, record: RunRecord, place: str, anchor: object) -> None:
        super().__init__(record.pods, PoolFiles(folder, folder), 0)
        self.backend = self.place = place  # the logs do not say which back end wrote them
        self.shares_files = False
        self._folder = folder
        self._attempt = record.attempt
        self._anchor = anchor

    def token(self) -> str:
        return ""

    def log(self, label: str, tail: int | None = None) -> Iterator[str]:
        exit_record = self._folder / f"{kept_stem(label, self._attempt)}.end"
        return lines_of([exit_record] if tail else sorted(self._folder.glob(f"{label}.*.log")))

    def remove(self) -> None:
        """These files are the user's."""


def saved_pools(folder: Path, place: str, anchor: object = None) -> list[FoundPool]:
    """`anchor` lives as long as any of them does."""
    found = []
    for path in folder.glob(f"*/{RECORD_FILE}"):
        with contextlib.suppress(OSError, ValueError):
            if record := RunRecord.from_json(path.read_text()):
                group = _SavedPods(path.parent, record, place, anchor)
                found.append(FoundPool(group, [record], {}, dict.fromkeys(record.pods, PodExit(ExitKind.ENDED))))
    return found
