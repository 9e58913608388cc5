"""What a link itself reports about its pod. These are not messages, so no pod can send one."""

from dataclasses import dataclass

from sos_k8strain.backends.pod_exit import PodExit
from sos_k8strain.runtime.protocol.run_status import RunStatus


class Notice:
    pass


class Connected(Notice):
    pass


@dataclass(frozen=True)
class Disconnected(Notice):
    reason: str


class OutputGap(Notice):
    """The agent dropped output here."""


@dataclass(frozen=True)
class ExitRecordFound(Notice):
    """In the log of a pod that has ended. The events of the record follow."""

    status: RunStatus


@dataclass(frozen=True)
class Lost(Notice):
    """The link's last."""

    exit: PodExit
    unheard: float  # seconds since the agent was last heard
