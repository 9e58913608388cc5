"""Where the history is."""

import re
from dataclasses import dataclass

from sos_k8strain.core.errors import K8sTrainError
from sos_k8strain.core.home import state_folder
from sos_k8strain.core.spec import RunSpec

SQLITE = "sqlite:///"


class HistoryError(K8sTrainError):
    """The history cannot be read or written."""

    def __init__(self, message: str, *, is_transient: bool = False) -> None:
        super().__init__(message)
        self.is_transient = is_transient


@dataclass(frozen=True)
class HistoryLocation:
    url: str

    @classmethod
    def of(cls, spec: RunSpec) -> "HistoryLocation | None":
        """None if it is switched off."""
        if spec.history == "off":
            return None
        return cls(spec.history or f"{SQLITE}{state_folder()}/history.sqlite")

    @property
    def file(self) -> str | None:
        return self.url.removeprefix(SQLITE) if self.url.startswith(SQLITE) else None

    def __str__(self) -> str:
        """With no password."""
        return self.file or re.sub(r"://.*@", "://", self.url).partition("?")[0]
