"""Frameworks of another package, found through its entry points as an installed one's would be."""

import contextlib
import sys

import pytest

from sos_k8strain.frameworks import FRAMEWORKS


@contextlib.contextmanager
def installed(folder, module, source, entry_points):
    """`entry_points` are the lines of that table."""
    info = folder / f"{module}-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(entry_points)
    (folder / f"{module}.py").write_text(source)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        vars(FRAMEWORKS).pop("_added", None)  # as a restart of the kernel does
        try:
            yield
        finally:
            vars(FRAMEWORKS).pop("_added", None)
            sys.modules.pop(module, None)
