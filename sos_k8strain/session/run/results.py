"""What the ranks report at the end of a cell, besides how it ended."""

from sos_k8strain.runtime.codec.variables import EncodedValue
from sos_k8strain.runtime.protocol.events import Done


class Results:
    def __init__(self, lead_pod: str) -> None:
        self.lead_pod = lead_pod
        self.origin = ""  # how the lead's process was made
        self.names: list[str] = []  # the lead's variables
        self.begin_cell()

    def begin_cell(self) -> None:
        self.saved: dict[str, EncodedValue] = {}
        self.evaluated = False  # whether an expression may have changed a variable since it was saved
        self.refused: set[str] = set()  # inputs that the ranks could not take
        self.pip_lines: dict[tuple[str, ...], None] = {}  # those that worked
        self.copy_written = False

    def add(self, pod: str, done: Done) -> None:
        self.copy_written |= done.wrote_to_copy
        self.pip_lines |= dict.fromkeys(map(tuple, done.pip_lines))
        self.refused.update(done.refused)
        if done.names is not None:
            self.lead_pod, self.origin, self.names = pod, done.origin, list(done.names)
        start = 0
        for name, (size, paths) in done.saved.items():
            self.saved[name] = EncodedValue(done.body[start : (start := start + size)], paths)
