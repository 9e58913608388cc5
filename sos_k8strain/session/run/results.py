"""What the ranks report at the end of a cell, besides how it ended."""

from sos_k8strain.runtime.codec.variables import EncodedValue
from sos_k8strain.runtime.protocol.wire import Frame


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

    def add(self, pod: str, done: Frame) -> None:
        self.copy_written |= done.header["wrote"]
        self.pip_lines |= dict.fromkeys(map(tuple, done.header["pip_lines"]))
        self.refused.update(done.header["refused"])
        if done.header["names"] is not None:
            self.lead_pod, self.origin, self.names = pod, done.header["origin"], done.header["names"]
        start = 0
        for name, (size, paths) in done.header["saved"].items():
            self.saved[name] = EncodedValue(done.body[start : (start := start + size)], paths)
