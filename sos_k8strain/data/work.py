"""What work on stores needs from whoever waits for it: a way into the cluster, and an ear."""

import contextlib
import errno
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol

from sos_k8strain.model.errors import DataError, Interrupted
from sos_k8strain.model.spec import Volume
from sos_k8strain.runtime.filling import SourceChanged
from sos_k8strain.runtime.web import Unreachable, WebError

if TYPE_CHECKING:
    from sos_k8strain.kube.api import Api

CHANGED_ADVICE = "Try again once nothing is writing there"


class Door(NamedTuple):
    """To a pod's gateway, on this machine's loopback address."""

    port: int
    token: str


class Cluster(Protocol):
    """Any thread may call these. They raise K8sTrainError, as where no cluster has been named."""

    def api(self) -> "Api": ...

    def secret(self, name: str) -> Mapping[str, str]: ...

    def is_around_us(self, host: str) -> bool:
        """Whether this machine reaches that Service by itself."""

    def forward(self, host: str, port: int) -> int:
        """A loopback port that leads there, as a pod sees it."""

    def open_volume(self, volume: Volume) -> Door: ...


@dataclass
class Progress:
    """Written by the threads that work, and read by the one that waits."""

    what: str  # follows "Waiting for"
    notes: list[str] = field(default_factory=list)
    is_cancelled: bool = False
    moved_at: float = field(default_factory=time.monotonic)

    def tick(self, what: str | None = None) -> None:
        if self.is_cancelled:
            raise Interrupted(f"Interrupted while waiting for {self.what}.")
        self.what, self.moved_at = what or self.what, time.monotonic()


@dataclass(frozen=True)
class Work:
    cluster: Cluster
    progress: Progress
    alluxio: str | None  # the configured proxy


@contextlib.contextmanager
def explaining(failure: str) -> Iterator[None]:
    """Gives a store's own errors their subject, as in "Cannot list s3://b", and advice."""
    try:
        yield
    except StoreError as error:
        raise DataError(f"{failure}: {error}. {error.advice}.") from None
    except (OSError, ValueError) as error:
        raise DataError(f"{failure}: {str(error).rstrip('.')}. {_advice_for(error)}.") from None


class StoreError(OSError):
    def __init__(self, reason: str, advice: str) -> None:
        super().__init__(reason.rstrip("."))
        self.advice = advice


def _advice_for(error: Exception) -> str:
    if isinstance(error, SourceChanged):
        return CHANGED_ADVICE
    if isinstance(error, Unreachable):
        return "Check the address and your network. A Service in the cluster is written NAME.NAMESPACE.svc"
    if isinstance(error, PermissionError) or (isinstance(error, WebError) and error.status in (401, 403)):
        return "Check your rights there"
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or "No space left" in str(error):
        return "Make room there, and try again"
    return "Mend that, and try again"
