"""Values that `%get` brought in. The kernel keeps them encoded, for every rank of this and later runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from sos_k8strain.model.errors import TransferError
from sos_k8strain.runtime.wire import Frame, frame
from sos_k8strain.session.call import Call
from sos_k8strain.session.pool import Pool
from sos_k8strain.session.staging import stage
from sos_k8strain.session.survey import survey_all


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


class Inputs:
    """An input that is refused unbinds its name, so that no old value passes for it and no later run trips on it."""

    def __init__(self) -> None:
        self._values: dict[str, Input] = {}

    @property
    def names(self) -> list[str]:
        return [name for name, value in self._values.items() if value.data is not None]

    def accept(self, name: str, value: Input) -> None:
        self._values[name] = Input(None, {})
        survey_all(value.paths, name)
        self._values[name] = value

    def newer_than(self, bound: Mapping[str, Input]) -> dict[str, Input]:
        return {name: value for name, value in self._values.items() if bound.get(name) is not value}

    def deliver(self, bound: Mapping[str, Input], pool: Pool, call: Call) -> Delivery:
        """Readies the inputs that ranks with these `bound` do not have yet."""
        inputs = self.newer_than(bound)
        commands: dict[str, list[Frame]] = {pod: [] for pod in pool.labels}
        copies: set[str] = set()
        for name, value in inputs.items():
            try:
                contents = survey_all(value.paths, name)  # anew, so that a run sees the files as they are now
                places = stage(pool, contents, name, call)
            except TransferError as refusal:
                self._values[name] = Input(None, {})
                raise TransferError(f"{refusal} It is unset until you %get it again.") from None
            copies.update(content.key for content in contents.values())
            if absent := next((source for literal, source in value.paths.items() if literal not in contents), None):
                call.screen.note(f"{name}: there is nothing at {absent}, so the ranks get that path unchanged.")
            for pod, queue in commands.items():
                queue.append(frame("bind", value.data or b"", name=name, paths=places[pod]))
        return Delivery(inputs, commands, frozenset(copies))
