"""Remembers which clusters a folder's runs went to, so that a new kernel there finds them with no settings."""

import contextlib
import hashlib
import json
import os
import time
from collections.abc import Mapping
from pathlib import Path

from sos_k8strain.core.home import state_folder
from sos_k8strain.runtime.system.trees import replace_text

FORMAT_VERSION = 1
_FORGET_SECONDS = 30 * 86400.0

Locator = Mapping[str, str | None]


def remember(locator: Locator) -> None:
    if locator["backend"] != "local":
        with contextlib.suppress(OSError):  # it only saves typing
            text = json.dumps({"format": FORMAT_VERSION, **locator})
            _folder().mkdir(parents=True, exist_ok=True)
            replace_text(str(_folder() / f"{_digest(text)}.json"), text)


def remembered() -> list[Locator]:
    found: list[Locator] = []
    for path in sorted(_folder().glob("*.json")):
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            fields = json.loads(path.read_text())
            if time.time() - path.stat().st_mtime > _FORGET_SECONDS:
                path.unlink()
            elif fields["format"] == FORMAT_VERSION:
                found.append({name: fields[name] for name in ("backend", "context", "namespace")})
    return found


def _folder() -> Path:
    return state_folder() / "sites" / _digest(os.getcwd())


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]
