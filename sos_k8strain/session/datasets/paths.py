"""What the paths in a `%data` command mean."""

import dataclasses
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sos_k8strain.core import phrases
from sos_k8strain.core.dataset import Location, Mount
from sos_k8strain.core.errors import CellError
from sos_k8strain.data.mounts import Mounts

_SPELLED_OUT = re.compile(r"[A-Za-z][A-Za-z0-9]+://|[/~]|\.\.?(/|$)")


def with_options(mount: Mount, options: Mapping[str, Any]) -> Mount:
    fields = {name.replace("-", "_"): value for name, value in options.items() if name not in ("yes", "create")}
    return dataclasses.replace(mount, **fields)


def location_of(text: str, cwd: Path) -> Location:
    try:
        return Location.of(text, cwd)
    except ValueError as mistake:
        # It may hold a password, or a signature.
        raise CellError(f"Cannot read {re.sub(r'(?<=//)[^/]*:[^/]*@|[?].*', '...', text)}: {mistake}.") from None


def in_a_mount(text: str, mounts: Mounts, advice: str = "") -> tuple[Mount, str]:
    name, _, below = text.partition("/")
    if name not in (known := mounts.all()):
        guess = phrases.nearest(name, known)
        others = f"Did you mean {guess}?" if guess else f"It has {phrases.listing(known) or 'none'}."
        raise CellError(f"This folder has no mount {phrases.excerpt(name or text)!r}. {others}{advice}")
    try:
        return known[name], Location("", "", "").below(below).path
    except ValueError as mistake:
        raise CellError(f"Cannot read {text}: {mistake}.") from None


def anywhere(
    text: str, options: Mapping[str, Any], mounts: Mounts, cwd: Path, *, may_be_bare: bool
) -> tuple[Mount, str]:
    """A bare name that is no mount is a local path only if it exists, or a misspelt mount would become a folder."""
    name = text.partition("/")[0]
    if not _SPELLED_OUT.match(text) and (name in mounts.all() or not (may_be_bare and os.path.exists(cwd / name))):
        return in_a_mount(text, mounts, f" For a local path, write ./{phrases.excerpt(text)}")
    if (location := location_of(text, cwd)).scheme == "file":  # which means what it does in a shell
        return Mount("", location), ""
    mount, below = mounts.at(location)
    return with_options(mount, options), below
