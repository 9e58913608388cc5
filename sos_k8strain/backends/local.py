"""Stand-ins for pods: the same agent, as processes on this machine."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sos_k8strain.backends.contract import RUNTIME_FOLDER, Pod, Progress, describe_exit
from sos_k8strain.model.errors import PoolError
from sos_k8strain.model.finding import Finding
from sos_k8strain.model.spec import RunSpec
from sos_k8strain.model.stream import SILENCE_SECONDS
from sos_k8strain.runtime.crew import GRACE_SECONDS
from sos_k8strain.runtime.trees import remove_tree

MOST_RANKS = 128  # a header meant for a large cluster must not bring a laptop down
_PATIENCE_SECONDS = 120  # for the kernel to connect, even when all of those start at once
_LOOPBACK = "127.0.0.1"
_NO_EFFECT = ("memory", "resource", "context", "namespace", "image", "nodeSelector", "secret", "volume", "podTemplate")
_LESS_EFFECT = {"cpu": "cpu only sets thread counts here.", "gpu": "gpu only sets the ranks per pod here."}


class LocalBackend:
    def locate(self, spec: RunSpec, pool: str) -> "LocalPods":
        if spec.world_size > MOST_RANKS:
            raise PoolError(
                f"The local back end runs {MOST_RANKS} ranks at most, and this header asks for {spec.world_size}. "
                "Ask for fewer, or write %backend=kubernetes."
            )
        return LocalPods(spec.pods, pool)

    def manifests(self, spec: RunSpec, pool: str, run: str, code: Mapping[str, str]) -> list[dict[str, Any]]:
        processes = [{"name": pod, "ranks": role.nproc} for role in spec.roles for pod in role.pods]
        note = "nothing is sent to a cluster; add %backend=kubernetes to see its objects"
        return [{"backend": "local", "note": note, "python": sys.executable, "processes": processes}]

    def caveats(self, spec: RunSpec) -> list[str]:
        unused = [name for name in _NO_EFFECT if name in spec.given]
        lesser = [sentence for name, sentence in _LESS_EFFECT.items() if name in spec.given]
        return ([f"No effect on local: {', '.join(unused)}."] if unused else []) + lesser

    def check(self, spec: RunSpec) -> list[Finding]:
        return [Finding(f"The local back end runs ranks with {sys.executable}")]


@dataclass(frozen=True)
class _Agent:
    process: "subprocess.Popen[bytes]"
    port: int
    folder: Path


class LocalPods:
    place = "local processes"
    site = "local"
    shares_files = True

    def __init__(self, labels: list[str], pool: str) -> None:
        self.shape = labels
        self._pool = pool
        self._agents: dict[str, _Agent] = {}

    def create(self, token: str) -> None:
        try:
            for label in self.shape:
                self._agents[label] = _start_agent(f"{self._pool}-{label}-", token)
        except OSError as error:
            raise PoolError(f"Cannot start a local process: {error}. Check TMPDIR and `ulimit -a`.") from None

    def progress(self) -> Progress:
        return Progress({label: Pod(f"pid {agent.process.pid}", _LOOPBACK) for label, agent in self._agents.items()})

    def connect(self, label: str) -> "_Socket":
        return _Socket(self._agents[label].port)

    def confirm(self) -> None:
        """Agents need no word: nothing else would end them."""

    def fate(self, label: str) -> str | None:
        agent = self._agents[label]
        code = agent.process.poll()
        if code is None:
            return None
        if code < 0:
            return f"was killed by {signal.Signals(-code).name}"
        with contextlib.suppress(OSError, IndexError):
            return f"{describe_exit(code)}: {(agent.folder / 'log').read_text(errors='replace').splitlines()[-1]}"
        return describe_exit(code)

    def keep_code(self, run: str, file: str, code: str) -> None:
        """The agents' own files are at hand already."""

    def remove(self) -> None:
        for agent in self._agents.values():
            agent.process.terminate()
        deadline = time.monotonic() + GRACE_SECONDS + 4
        for agent in self._agents.values():
            with contextlib.suppress(subprocess.TimeoutExpired):
                agent.process.wait(max(deadline - time.monotonic(), 0))
            agent.process.kill()
            agent.process.wait()
            remove_tree(str(agent.folder))


def _start_agent(prefix: str, token: str) -> _Agent:
    folder = Path(tempfile.mkdtemp(prefix=prefix))  # readable by this user alone
    (folder / "token").write_text(token)
    environ = dict(os.environ)
    if "matplotlib_inline" in environ.get("MPLBACKEND", ""):
        del environ["MPLBACKEND"]  # Jupyter's choice needs IPython's kernel, and ranks have a back end of their own
    # The socket listens before the agent starts, so there is no port to wait for.
    with socket.create_server((_LOOPBACK, 0)) as listener, open(folder / "log", "wb") as log:
        options = {
            "folder": folder,
            "token-file": folder / "token",
            "patience": _PATIENCE_SECONDS,
            "fd": listener.fileno(),
        }
        process = subprocess.Popen(
            [sys.executable, RUNTIME_FOLDER / "boot.py", "agent", *(f"--{k}={v}" for k, v in options.items())],
            env=environ,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[listener.fileno()],
            start_new_session=True,  # Jupyter interrupts the kernel's whole process group
        )
        return _Agent(process, listener.getsockname()[1], folder)


class _Socket:
    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection((_LOOPBACK, port), SILENCE_SECONDS)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def fileno(self) -> int:
        return self._socket.fileno()

    def has_buffered(self) -> bool:
        return False

    def receive(self) -> bytes:
        if data := self._socket.recv(1 << 20):
            return data
        raise ConnectionResetError("the agent closed the connection")

    def send(self, data: bytes) -> None:
        self._socket.sendall(data)

    def close(self) -> None:
        self._socket.close()
