"""A framework's helper program beside a rank. It ends with the rank, and is spared the interrupts of its cells."""

from __future__ import annotations

import atexit
import contextlib
import glob
import os
import subprocess
from collections.abc import Mapping, Sequence

from ..rank.reporting import seat

# The rank alone can write to this shell's input, so `read` returns when the rank has gone.
_WITH_WATCHDOG = 'exec 3<&0 </dev/null; (read _ <&3; kill -9 0) & exec "$@" 3<&-'
_LAST_WORDS_BYTES = 2000


def remove_afterwards(patterns: Sequence[str]) -> None:
    """When the rank ends, also if it is killed. The patterns hold no spaces."""
    parent_pipe, _ = os.pipe()
    quiet = subprocess.DEVNULL
    command = ["/bin/sh", "-c", "read _; rm -f $*", "sh", *patterns]
    subprocess.Popen(command, stdin=parent_pipe, stdout=quiet, stderr=quiet, start_new_session=True).returncode = 0
    os.close(parent_pipe)
    atexit.register(_remove, patterns)  # an agent that is leaving may kill that shell first


def _remove(patterns: Sequence[str]) -> None:
    for path in (path for pattern in patterns for path in glob.glob(pattern)):
        with contextlib.suppress(OSError):
            os.unlink(path)


class HelperProcess:
    def __init__(self, name: str, command: Sequence[str], environ: Mapping[str, str] | None = None) -> None:
        self._name = name
        self._log = os.path.join(seat().scratch, f"helper-{os.urandom(4).hex()}.log")
        parent_pipe, _ = os.pipe()  # the other end stays open, whatever becomes of this object
        with open(self._log, "wb") as log:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _WITH_WATCHDOG, "sh", *command],
                env={**os.environ, **(environ or {})},
                stdin=parent_pipe,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        os.close(parent_pipe)

    def failure(self, *, wait: bool = False) -> str | None:
        """What ended it, with its last words; None if it runs or ended well."""
        if not (code := self._process.wait() if wait else self._process.poll()):
            return None
        with open(self._log, "rb") as log:
            log.seek(max(os.path.getsize(self._log) - _LAST_WORDS_BYTES, 0))
            return f"{self._name} ended with exit code {code}:\n{log.read().decode(errors='replace').strip()}"
