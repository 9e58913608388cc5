"""Tells the user's own modules from Python's and from installed ones."""

from __future__ import annotations

import functools
import os
import sys

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


def is_own(module_name: object) -> bool:
    """`__main__` is not: no child can import it."""
    if not isinstance(module_name, str):
        return False
    top = module_name.partition(".")[0]
    spec = _attribute(module_name, "__spec__")
    file = getattr(spec, "origin", None)
    if top in ("__main__", "__mp_main__", "_k8strain", "k8strain") or not isinstance(file, str) or file[-3:] != ".py":
        return False
    for _ in range(module_name.count(".") + 1 + file.endswith("__init__.py")):
        file = os.path.dirname(file)
    return _holds_own_code(file)


def is_installed(module_name: str) -> bool:
    file = _attribute(module_name, "__file__")
    is_pythons = not isinstance(file, str) or ("-packages" not in file and file.startswith(_STANDARD_LIBRARY))
    return not (is_pythons or module_name == "__main__" or is_own(module_name))


def _attribute(module_name: str, name: str) -> object:
    """Leaves a module that loads on first use as it is."""
    try:
        return object.__getattribute__(sys.modules[module_name], name)
    except (KeyError, AttributeError):
        return None


@functools.cache
def _holds_own_code(folder: str) -> bool:
    parts = folder.split(os.sep)
    if "site-packages" in parts or "dist-packages" in parts or f"{folder}/".startswith(_STANDARD_LIBRARY):
        return False
    try:
        return not any(name.endswith(".dist-info") for name in os.listdir(folder))
    except OSError:
        return False
