"""All that decides what a new run does."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from sos_k8strain.core.spec import RunSpec
from sos_k8strain.runtime.codec.variables import EncodedValue
from sos_k8strain.session.base.project import Project
from sos_k8strain.session.run.packages import Arguments
from sos_k8strain.session.transfer.shipping import Shipment


@dataclass(frozen=True)
class AttemptPlan:
    """What a supervisor has settled for one attempt. It makes the retries itself."""

    run: str
    attempt: int
    pool: str
    owner: Mapping[str, str]  # the object with which the pods go
    shipment: Shipment
    restart_note: str


@dataclass(frozen=True)
class RunRequest:
    spec: RunSpec
    code: str  # plain Python, with no header
    cwd: Path
    inputs: Mapping[str, EncodedValue] = field(default_factory=dict)  # beside those that its slot holds
    pip_lines: tuple[Arguments, ...] = ()  # that the code runs, whose files have to be shipped
    script: Path | None = None  # makes it a run of one cell, with its own folder for configuration and imports
    starting_line: str | None = None  # of its header, by which messages remind the user of the cell
    plan: AttemptPlan | None = None

    @property
    def project(self) -> Project:
        return Project.of(self.cwd, self.script)

    @property
    def imports(self) -> Path:
        return self.script.parent if self.script else self.cwd
