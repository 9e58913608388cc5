"""What a session hands to the history. Writing one twice does no harm."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sos_k8strain.history.entries import Event
from sos_k8strain.history.secrecy import Censor

Report = tuple[int, float, Mapping[str, Any]]  # a rank, its seconds, and values by name
_REPORT_BYTES = 400


@dataclass(frozen=True)
class Telling:
    """The next part of one session's account of one cell. Whoever takes a run over tells its cell from the start."""

    teller: str
    serial: int  # from 0
    attempt: int
    cell: int
    status: str
    seconds: float
    has_gap: bool = False  # whether what an earlier teller told is still needed
    report: str = ""
    log: str = ""
    reports: Sequence[Report] = ()
    first_report: int = 0  # its place among all of this teller's
    summary: Mapping[str, Any] | None = None  # the curves so far; see docs/guides/history.md


@dataclass(frozen=True)
class Instalment:
    """`opening` and `facts` are columns of the run. The first counts only if the run is new.

    A value that takes work is a function, which the writer's thread calls.
    """

    run: str
    opening: Mapping[str, Any] | None  # None only settles a known run, whose end nobody recorded
    facts: Mapping[str, Any] = field(default_factory=dict)
    code: Mapping[int, str] = field(default_factory=dict)  # by cell
    events: Sequence[Event] = ()
    telling: Telling | None = None
    censor: Censor = field(default_factory=Censor)

    @property
    def weight(self) -> int:
        """About as many bytes as it holds."""
        return 2000 + (len(self.telling.log) + _REPORT_BYTES * len(self.telling.reports) if self.telling else 0)
