"""A session of whichever version is on PYTHONPATH. It answers pickled requests until its input ends."""

import contextlib
import dataclasses
import os
import pickle
import sys
import traceback
from pathlib import Path

from support.driver import Driver

import sos_k8strain


class Requests:
    """Results hold no class of the package's, since the caller has another version of it."""

    def __init__(self, driver):
        self._driver = driver
        self.give, self.take, self.await_status = driver.give, driver.take, driver.await_status

    def imported_from(self):
        return os.path.dirname(sos_k8strain.__file__)

    def run(self, text):
        return self._driver.run(text).stdout

    def start(self, text):
        """Returns the run's name."""
        self._driver.run(text)
        return self._driver.run_name

    def fail(self, text):
        error = self._driver.fail(text)
        return error.name, error.report

    def surface(self, release):
        from surface import surface_of

        return surface_of(self._driver, release)

    def store_mount(self, name, fields):
        """As `%data mount` does once it has reached the store."""
        from sos_k8strain.data.mounts import Mounts, mount_from

        Mounts([Path.cwd()]).add(mount_from(name, fields))

    def mounts(self):
        from sos_k8strain.data.mounts import Mounts

        return {name: vars(each) | {"location": each.location.uri} for name, each in Mounts([Path.cwd()]).all().items()}

    def configured(self, path):
        """What a configuration file sets, by the settings' public names."""
        from sos_k8strain.cell.configuration import from_file

        layer = from_file(path.read_bytes(), str(path))
        assert not layer.problems, layer.problems
        found = [(each.setting.name, each.role, _plain(each.value)) for each in layer.assignments]
        return [*found, ("podTemplate", None, layer.pod_patch)]


def _plain(value):
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return dataclasses.astuple(value) if dataclasses.is_dataclass(value) else value


def serve():
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # nothing else may write among the answers
    with contextlib.closing(Driver()) as driver:
        requests = Requests(driver)
        while sys.stdin.buffer.peek(1):
            method, arguments, options = pickle.load(sys.stdin.buffer)
            try:
                answer = getattr(requests, method)(*arguments, **options), None
            except BaseException:  # pytest's own failures are no Exception
                answer = None, traceback.format_exc()
            pickle.dump(answer, answers)
            answers.flush()


if __name__ == "__main__":
    serve()
