"""Resource use, and how it is written in a table."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from sos_k8strain.core import phrases

# Cores, bytes, bytes a second, or shares from 0 to 1. Any may be absent.
Amounts = Mapping[str, float]


@dataclass(frozen=True)
class Use:
    """A rank's, or what the ranks of one pod have in common."""

    label: str
    amounts: Amounts
    is_pod: bool = False

    @property
    def title(self) -> str:
        return f"{self.label} (pod)" if self.is_pod else self.label


def table_of(rows: Sequence[Amounts]) -> list[list[str]]:
    """The headings, and then the cells of each row. A column with nothing in it is left out."""
    columns = [[heading, *map(cell, rows)] for heading, cell in _COLUMNS.items()]
    return [[column[at] for column in columns if any(column[1:])] for at in range(len(rows) + 1)]


def percent(share: float) -> str:
    return f"{share:.0%}"


def cores(number: float) -> str:
    return f"{number:g} core" + ("" if number == 1 else "s")


def _cpu(amounts: Amounts) -> str:
    if (used := amounts.get("cpu")) is None:
        return ""
    return f"{used:.2f} of {cores(limit)}" if (limit := amounts.get("cpu_limit")) else f"{used:.2f} cores"


def _memory(amounts: Amounts) -> str:
    if (used := amounts.get("memory")) is None:
        return ""
    limit = amounts.get("memory_limit")
    return phrases.size(used) + (f", {percent(used / limit)} of {phrases.size(limit)}" if limit else "")


def _plain(name: str, written: Callable[[float], str]) -> Callable[[Amounts], str]:
    return lambda amounts: written(amounts[name]) if name in amounts else ""


def _rate(amount: float) -> str:
    return f"{phrases.size(amount)}/s"


_COLUMNS: dict[str, Callable[[Amounts], str]] = {
    "CPU": _cpu,
    "Throttled": _plain("throttled", percent),
    "Memory": _memory,
    "Received": _plain("received", _rate),
    "Sent": _plain("sent", _rate),
    "GPU": _plain("gpu", percent),
    "GPU memory": _plain("gpu_memory", phrases.size),
}
