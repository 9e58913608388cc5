"""How a cell ended on each rank, and the one error that tells the user."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from sos_k8strain.model import phrases
from sos_k8strain.model.errors import CodeFailed, Interrupted, K8sTrainError

_HINTS = {
    "SIGKILL": ", which often means that memory ran out",
    "SIGSEGV": "; the stack above shows where",
    "SIGBUS": ", which often means that /dev/shm or a disk is full",
}


@dataclass(frozen=True)
class Ending:
    """`died` and `stuck` ranks have lost their process: the first by themselves, the second at our hands."""

    label: str
    kind: Literal["finished", "raised", "interrupted", "died", "stuck"]
    summary: str = ""
    name: str = ""
    message: str = ""
    traceback: str = ""
    place: str = ""
    exit_code: int = 1

    @property
    def fatal(self) -> bool:
        return self.kind in ("died", "stuck")


def from_done(label: str, error: Mapping[str, Any] | None, *, interrupt_sent: bool) -> Ending:
    if error is None:
        return Ending(label, "finished")
    name, message, place = error["name"], error["message"], error["place"]
    if interrupt_sent and name == "KeyboardInterrupt":
        return Ending(label, "interrupted", f"interrupted at {place}", place=place)
    summary = f"{name} at {place}: " + phrases.excerpt(message.partition("\n")[0], 200)
    return Ending(label, "raised", summary.rstrip(": "), name, message, error["traceback"], place, error["code"])


def from_exit(label: str, report: Mapping[str, Any]) -> Ending:
    code, signal = report["code"], report["signal"]
    if report["stuck"]:
        return Ending(label, "stuck", "ended, because it did not stop when interrupted")
    if code < 0:
        return Ending(label, "died", f"killed by {signal or -code}{_HINTS.get(signal, '')}", exit_code=128 - code)
    return Ending(label, "died", f"its process exited with code {code}", exit_code=code or 1)


def is_broken(endings: Sequence[Ending]) -> bool:
    """Whether the ranks may disagree on which collective comes next."""
    return any(ending.fatal for ending in endings) or len({ending.place for ending in endings}) > 1


def error_of(endings: Sequence[Ending], *, by_user: bool, labelled: bool, aftermath: str) -> K8sTrainError | None:
    """`endings` are in the order of their arrival."""
    # A death makes its peers raise, and their errors can arrive before word of it does.
    causes = [each for kind in ("died", "raised") for each in endings if each.kind == kind]
    if not causes and not by_user:
        return None
    groups: dict[str, list[Ending]] = {}
    for ending in (*causes, *endings):
        if ending.kind != "finished" and ending not in groups.setdefault(ending.traceback or ending.summary, []):
            groups[ending.traceback or ending.summary].append(ending)
    lines = [f"{_labels(group)}: {group[0].summary}" for group in groups.values()]
    if by_user:
        return Interrupted("\n".join(filter(None, ["The cell was interrupted.", *lines, aftermath])))
    root = causes[0]
    name, message = root.name or "RankDied", root.message if root.name else lines[0]
    if not root.traceback:
        lines[0] = f"{name}: {message}"
    else:
        heading = f"On {_labels(groups[root.traceback])}:\n" if labelled else ""
        lines[0] = heading + root.traceback.rstrip()
    return CodeFailed(name, message, "\n".join(filter(None, [*lines, aftermath])), root.exit_code)


def _labels(endings: Sequence[Ending]) -> str:
    return phrases.listing(sorted((ending.label for ending in endings), key=lambda label: (len(label), label)))
