"""Values that `%get` brought in. The kernel keeps them encoded, for every rank of this and later runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from sos_k8strain.runtime.wire import Frame, frame
from sos_k8strain.session.call import Call
from sos_k8strain.session.pool import Pool
from sos_k8strain.session.staging import stage
from sos_k8strain.session.survey import survey


@dataclass(frozen=True, eq=False)
class Input:
    """Compared by identity, because getting an equal value again must undo what a cell did to the name."""

    data: bytes | None  # None unbinds the name
    paths: Mapping[str, Path]  # each path in the value, and the absolute path that it means


@dataclass(frozen=True)
class Delivery:
    """Inputs whose content is in the pods, ready to be bound in ranks."""

    inputs: Mapping[str, Input]
    commands: Mapping[str, list[Frame]]  # by pod
    copies: frozenset[str]


def deliver(inputs: Mapping[str, Input], pool: Pool, call: Call) -> Delivery:
    commands: dict[str, list[Frame]] = {pod: [] for pod in pool.labels}
    copies = set()
    for name, value in inputs.items():
        staged = {}
        absent = []
        for literal, source in value.paths.items():
            # Surveyed anew, so that a run sees the files as they are now.
            if content := survey(source, name):
                staged[literal] = stage(pool, content, name, call)
                copies.add(content.key)
            else:
                absent.append(source)
        if absent:
            call.screen.note(f"{name}: there is nothing at {absent[0]}, so the ranks get that path unchanged.")
        for pod, queue in commands.items():
            paths = {literal: places[pod] for literal, places in staged.items()}
            queue.append(frame("bind", value.data or b"", name=name, paths=paths))
    return Delivery(dict(inputs), commands, frozenset(copies))
