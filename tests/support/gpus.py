"""A stand-in for nvidia-smi, since the tests have no GPU."""

import os

TWO_GPUS = "echo 'GPU-a, 50, 1024'; echo 'GPU-b, 0, 0'"


def stand_in(folder, monkeypatch, script):
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
