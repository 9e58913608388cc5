"""Downloads into huggingface_hub's cache. That library cannot be interrupted, so it gets a process of its own."""

import contextlib
import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import psutil

from sos_k8strain.core import phrases
from sos_k8strain.core.repository import RepositoryName
from sos_k8strain.data.errors import StoreError
from sos_k8strain.data.hub.failures import hub_errors
from sos_k8strain.data.work import Progress
from sos_k8strain.runtime.storage.downloading import File

_THREADS = 8
_POLL_SECONDS = 0.2
_UNFINISHED = ".incomplete"


def download(repository: RepositoryName, snapshot: Path, files: Sequence[File], progress: Progress) -> None:
    """Of the commit that `snapshot` is named after."""
    request = [repository, snapshot.name, [file.name for file in files]]
    total, began, arrived = sum(file.size for file in files), time.time(), -1
    with subprocess.Popen(
        [sys.executable, "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        cwd="/",  # where no file of the notebook's can pass for a module
        env={**os.environ, "HF_HUB_CACHE": str(snapshot.parents[2]), "HF_HUB_DISABLE_PROGRESS_BARS": "1"},
        start_new_session=True,  # out of the way of Jupyter's interrupts
    ) as process:
        assert process.stdin
        assert process.stdout
        try:
            process.stdin.write(json.dumps(request).encode() + b"\n")
            process.stdin.flush()
            while process.poll() is None:
                if (now := _bytes_since(began, snapshot.parents[1])) != arrived or progress.is_cancelled:
                    arrived, share = now, min(100 * now // max(total, 1), 100)
                    progress.tick(f"{repository} to come from the hub: {share}% of {phrases.size(total)}")
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_SECONDS)
        finally:
            _stop(process)
        if failure := process.stdout.read():
            raise StoreError(*json.loads(failure))
        if process.returncode:
            raise StoreError(f"its download ended with code {process.returncode}", "Try again")


def _bytes_since(moment: float, folder: Path) -> int:
    """Progress bars differ between that library's releases, and the layout of its cache does not."""
    total = 0
    for blob in folder.glob("blobs/*"):
        with contextlib.suppress(OSError):
            status = blob.stat()
            total += status.st_blocks * 512 * (status.st_mtime >= moment)
    return total


def _stop(process: "subprocess.Popen[bytes]") -> None:
    """Its unfinished files go too, because nothing would resume or remove them."""
    if process.poll() is None:
        with contextlib.suppress(psutil.Error):
            _remove_unfinished(psutil.Process(process.pid))
        process.kill()


def _remove_unfinished(process: psutil.Process) -> None:
    for file in process.open_files():
        if file.path.endswith(_UNFINISHED):
            Path(file.path).unlink(missing_ok=True)


def _main() -> None:
    from huggingface_hub import hf_hub_download

    fields, commit, names = json.loads(sys.stdin.readline())
    repository = RepositoryName(*fields)

    def leave() -> None:
        _remove_unfinished(psutil.Process())
        os._exit(1)

    def leave_with_the_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        leave()

    def fetch(name: str) -> None:
        with hub_errors(repository):
            hf_hub_download(repository.name, name, repo_type=repository.kind, revision=commit)

    threading.Thread(target=leave_with_the_parent, daemon=True).start()
    with ThreadPoolExecutor(_THREADS) as threads:
        for done in as_completed([threads.submit(fetch, name) for name in names]):
            try:
                done.result()
            except StoreError as error:
                print(json.dumps([str(error), error.advice]), flush=True)
                leave()


if __name__ == "__main__":
    _main()
