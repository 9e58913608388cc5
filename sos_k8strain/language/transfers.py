"""Moves variables between K8sTrain and another kernel. One that fails is unset in the target, and named."""

import keyword
import re
from collections.abc import Sequence

from sos_k8strain.core.errors import K8sTrainError
from sos_k8strain.language.peers import Peer, R
from sos_k8strain.runtime.codec import CodecError, MissingLibrary
from sos_k8strain.runtime.codec.variables import NotSet

_DOTTED = re.compile(r"[\w.]+")


def bring_in(items: Sequence[str], alias: str | None, source: Peer, origin: str, training: Peer) -> list[str]:
    """Returns a sentence for each failure."""
    refusals = []
    for item in items:
        name = (alias or item).replace(".", "_") if isinstance(source, R) else alias or item
        if not name.isidentifier() or keyword.iskeyword(name):
            refusals.append(_not_a_name(name))
            continue
        try:
            encoded = source.give(item)
        except (CodecError, K8sTrainError) as error:
            training.unset(name)
            advice = "Run the cell that sets it" + ", or add --from with its kernel" * (origin == "SoS")
            is_unset = isinstance(error, NotSet)
            refusals.append(
                f"{origin} has no variable {item}. {advice}." if is_unset else _cannot(item, "be transferred", error)
            )
            continue
        try:
            training.take(name, encoded)
        except K8sTrainError as error:
            refusals.append(str(error))
    return refusals


def send_out(
    items: Sequence[str], alias: str | None, training: Peer, target: Peer, destination: str, left: str = "now unset"
) -> list[str]:
    """Returns a sentence for each failure, which ends with how the variable is `left`."""
    refusals = []
    for item in items:
        name = alias or item.removeprefix("k8strain.")
        is_name = _DOTTED.fullmatch(name) if isinstance(target, R) else name.removeprefix("by_rank.").isidentifier()
        if not is_name:
            refusals.append(_not_a_name(name))
            continue
        try:
            target.take(name, training.give(item))
        except (CodecError, K8sTrainError) as error:
            target.unset(name)
            advice = f" Install it for {destination}." if isinstance(error, MissingLibrary) else ""
            refusals.append(f"{_cannot(item, 'leave K8sTrain', error)}{advice} {name} is {left}.")
    return refusals


def _not_a_name(name: str) -> str:
    return f"{name!r} is not a variable's name. Separate names with spaces, and name an expression with --as."


def _cannot(item: str, action: str, error: Exception) -> str:
    reason = str(error).rstrip(".")
    return f"{item} cannot {action}: {reason}" + ("" if reason.endswith("?") else ".")
