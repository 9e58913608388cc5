"""What a framework states, and what it is told."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from sos_k8strain.frameworks.preloadable import Preloadable


@dataclass(frozen=True)
class Seat:
    """One rank's place in a run."""

    run: str
    attempt: int
    retries: int
    rank: int
    world_size: int
    local_rank: int
    local_world_size: int
    pod_rank: int
    pod_count: int
    role: str
    role_rank: int
    lead_address: str
    lead_port: int


@dataclass(frozen=True)
class Framework:
    name: str
    roles: tuple[str, ...]
    image: str
    variables: Callable[[Seat], dict[str, str]]
    defaults: Callable[[Seat], dict[str, str]] = lambda _: {}  # variables that yield to the pod's own
    per_run: tuple[str, ...] = ("MASTER_PORT",)  # variables that change with each run
    preloadable: Mapping[str, Preloadable] = field(default_factory=dict)
