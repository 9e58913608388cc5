"""How pytest processes, of one run or of several checkouts, share what the machine has only one of."""

import contextlib
import fcntl
import os
from pathlib import Path

_FOLDER = Path(f"/tmp/k8strain-test-locks-{os.getuid()}")
_held = set()


@contextlib.contextmanager
def locked(name):
    """Waits until no other process holds this name. A process may take it again."""
    if name in _held:
        yield
        return
    with _open(name) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        _held.add(name)
        try:
            yield
        finally:
            _held.remove(name)


@contextlib.contextmanager
def server(name, is_up, start, stop):
    """The first process to need it starts it, and the last stops it. One that was started by hand is left up."""
    started_by_tests = _FOLDER / f"{name}.started"
    with _open(f"{name}.users") as users:
        try:
            with locked(name):
                fcntl.flock(users, fcntl.LOCK_SH)
                if not is_up():
                    started_by_tests.touch()
                    start()
            yield
        finally:
            with locked(name), contextlib.suppress(BlockingIOError), users:
                fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if started_by_tests.exists():
                    stop()
                    started_by_tests.unlink()


def _open(name):
    _FOLDER.mkdir(exist_ok=True)
    return open(_FOLDER / name, "w")
