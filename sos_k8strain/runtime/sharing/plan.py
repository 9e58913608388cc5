"""From the other pods' offers to what this pod does about each name. Pure."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ..protocol.sharing import Change, Offer

FILE_LIMIT = 100_000  # at one barrier


class Version(NamedTuple):
    """One pod's change, and what that pod had applied when it offered it: a version vector."""

    change: Change
    pod: int
    serial: int
    seen: Sequence[int]

    def follows(self, other: Version) -> bool:
        return self.serial > other.serial if self.pod == other.pod else self.seen[other.pod] >= other.serial

    def replaces(self, other: Version) -> bool:
        """Where neither knew of the other, a write beats a deletion, and then the first pod wins."""
        if self.follows(other) or other.follows(self):
            return self.follows(other)
        return (self.change.kind == "gone", self.pod) < (other.change.kind == "gone", other.pod)


class Local(NamedTuple):
    """What this pod has under a name."""

    kind: str = "gone"
    version: Version | None = None  # the latest that it has offered or applied
    is_own: bool = False  # whether its own ranks wrote that
    is_pending: bool = False  # whether they have changed it since


class Conflict(NamedTuple):
    latest: Version
    rivals: Sequence[Version]  # those that it is this pod's job to compare with its own


class Plan(NamedTuple):
    take: list[Version]  # deletions too
    over_limit: list[Version]
    conflicts: list[Conflict]  # this pod keeps its own


def plan(offers: Iterable[Offer], pod: int, local: Callable[[str], Local], limit: int) -> Plan:
    """`offers` are those of one barrier, and may include this pod's own, which counts towards the limit."""
    by_name: dict[str, list[Version]] = {}
    for offer in offers:
        for change in offer.changes:
            by_name.setdefault(change.name, []).append(Version(change, offer.pod, offer.serial, offer.seen))
    moves, conflicts = [], []
    for name, versions in by_name.items():
        others = [each for each in versions if each.pod != pod]
        best, here = _best(others or versions), local(name)
        if not others:
            moves.append(best)
        elif _was_written_unawares(here, best):
            if best.change.kind != "gone" and (best.change.kind, here.kind) != ("folder", "folder"):
                rivals = [each for each in others if each.change.kind != "gone"]
                is_first = len(others) == len(versions) or pod < min(each.pod for each in rivals)
                conflicts.append(Conflict(best, rivals if is_first else []))
        elif here.version is None or best.replaces(here.version):
            moves.append(best)
    decided = Plan([], [], conflicts)
    size = count = 0
    for version in sorted(moves, key=lambda each: (_cost(each.change), each.change.name)):
        is_copied = version.change.kind == "file" and not version.change.source
        size, count = size + _cost(version.change), count + is_copied
        if version.pod != pod:
            is_over = is_copied and (size > limit or count > FILE_LIMIT)
            (decided.over_limit if is_over else decided.take).append(version)
    return decided


def _best(versions: Sequence[Version]) -> Version:
    best, *rest = versions
    for version in rest:
        best = version if version.replaces(best) else best
    return best


def _was_written_unawares(here: Local, theirs: Version) -> bool:
    if here.kind == "gone" or here.is_pending:
        return here.kind != "gone"
    return bool(here.is_own and here.version and not theirs.follows(here.version) and not here.version.follows(theirs))


def _cost(change: Change) -> int:
    return 0 if change.source else change.size
