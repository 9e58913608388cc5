"""From a spec and the pods that it got to the ranks that each pod starts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sos_k8strain.frameworks import FRAMEWORKS
from sos_k8strain.frameworks.framework import Seat
from sos_k8strain.model.spec import Role, RunSpec


@dataclass(frozen=True)
class Host:
    """What is known of a pod once its agent answers."""

    address: str
    port: int
    cpus: float
    machine: str


@dataclass(frozen=True)
class RankPlan:
    rank: int
    label: str
    pod: str
    environ: Mapping[str, str]
    defaults: Mapping[str, str]


def lay_out(spec: RunSpec, run: str, hosts: Mapping[str, Host], attempt: int = 0) -> list[RankPlan]:
    framework = FRAMEWORKS[spec.framework]
    pods = [(role, index, pod) for role in spec.roles for index, pod in enumerate(role.pods)]
    lead = hosts[spec.pods[0]]
    ranks_on = Counter(hosts[pod].machine for role, _, pod in pods for _ in range(role.nproc))
    world_size = spec.world_size
    plans: list[RankPlan] = []
    for pod_rank, (role, index, pod) in enumerate(pods):
        host = hosts[pod]
        # More threads than a rank has cores makes training several times slower.
        share = min(float(role.cpus), host.cpus) / role.nproc if role.cpus else host.cpus / ranks_on[host.machine]
        for local_rank in range(role.nproc):
            seat = Seat(
                run=run,
                attempt=attempt,
                retries=spec.retries,
                rank=len(plans),
                world_size=world_size,
                local_rank=local_rank,
                local_world_size=role.nproc,
                pod_rank=pod_rank,
                pod_count=len(pods),
                role=role.name,
                role_rank=index * role.nproc + local_rank,
                lead_address=lead.address,
                lead_port=lead.port,
            )
            plans.append(
                RankPlan(
                    rank=seat.rank,
                    label=_label(role, pod, local_rank),
                    pod=pod,
                    environ={**framework.variables(seat), **spec.environ},
                    defaults={"OMP_NUM_THREADS": str(max(1, int(share))), **framework.defaults(seat)},
                )
            )
    return plans


def ranks_of(roles: Sequence[Role]) -> list[RankPlan]:
    """Those of a run that has started already, and so needs no variables."""
    places = [(role, pod, local_rank) for role in roles for pod in role.pods for local_rank in range(role.nproc)]
    return [RankPlan(rank, _label(*place), place[1], {}, {}) for rank, place in enumerate(places)]


def _label(role: Role, pod: str, local_rank: int) -> str:
    return pod if role.nproc == 1 else f"{pod}.{local_rank}"
