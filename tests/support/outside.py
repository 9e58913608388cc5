"""The checkout and the machine, as they were before any test isolated itself."""

import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
ORIGINAL_ENVIRON = dict(os.environ)
K8STRAIN = str(Path(sys.executable).with_name("k8strain"))


def eventually(condition, what, seconds=180):
    """Waits for something that happens by itself. The limit is for a hang, and says nothing of speed."""
    began = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, f"gave up waiting for {what}"
        time.sleep(min(max(0.05, waited / 5), 1))  # polling takes CPU from what is awaited
    return result


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


def k8strain(*arguments, **options):
    return subprocess.run([K8STRAIN, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)


def code_block(page, containing):
    """The one example on a docs page that holds this text."""
    blocks = (ROOT / page).read_text().split("```")[1::2]
    (block,) = (block.partition("\n")[2] for block in blocks if containing in block)
    return block
