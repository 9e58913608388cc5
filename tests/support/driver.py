"""Runs cells in a real session, without Jupyter."""

import os
from pathlib import Path

import pytest

from sos_k8strain.model.errors import K8sTrainError
from sos_k8strain.runtime.codec import decode, encode
from sos_k8strain.session.call import Call
from sos_k8strain.session.inputs import Input
from sos_k8strain.session.session import Session


class Shown:
    """A screen that remembers. `on_show` is called with it after each change."""

    def __init__(self, on_show=None):
        self.stdout = self.stderr = ""
        self.notes, self.waits = [], []
        self.call = Call(self)
        self._on_show = on_show or (lambda shown: None)

    @property
    def lines(self):
        return sorted(self.stdout.splitlines())

    def write(self, stream, text):
        setattr(self, stream, getattr(self, stream) + text)
        self._on_show(self)

    def note(self, text):
        self.notes.append(text)

    def waiting(self, text):
        if text:
            self.waits.append(text)
            self._on_show(self)


def interrupt_when(condition):
    def on_show(shown):
        shown.call.interrupted |= bool(condition(shown))

    return on_show


class Driver:
    def __init__(self):
        self.session = Session()
        self.shown = Shown()

    def run(self, text, on_show=None):
        self.shown = Shown(on_show)
        self.session.execute(text, self.shown.call)
        return self.shown

    def fail(self, text, on_show=None):
        with pytest.raises(K8sTrainError) as caught:
            self.run(text, on_show)
        return caught.value

    def give(self, **values):
        for name, value in values.items():
            paths = set()
            data = encode(value, paths=paths)
            self.session.accept(name, Input(data, {path: Path(os.path.abspath(path)) for path in paths}))

    def take(self, name):
        return decode(self.session.value(name, Shown().call))

    def pods(self):
        """Each rank's pod, as %status names it."""
        rows = [line for line in self.run("%status").stdout.splitlines() if line.startswith("  ")]
        return [row[rows[0].index("POD") :] for row in rows[1:]]

    def close(self):
        self.session.close()
