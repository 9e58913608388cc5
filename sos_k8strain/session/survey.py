"""Lists what lies behind a Path that is sent to the ranks, and refuses what is too much to copy."""

import functools
import hashlib
import os
import stat
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from sos_k8strain.model import phrases
from sos_k8strain.model.errors import TransferError

SIZE_LIMIT = 1 << 30
ENTRY_LIMIT = 100_000
PATH_LIMIT = 100  # each is a copy of its own
_TOO_MUCH = "Put the data on a claim, mount it with %volume=, and send its location as a string, which is not copied"


class Entry(NamedTuple):
    name: str  # relative to the surveyed path's parent
    size: int | None  # None for a folder
    version: int


@dataclass(frozen=True)
class Survey:
    source: Path
    entries: tuple[Entry, ...]

    @functools.cached_property
    def key(self) -> str:
        """Changes whenever the content does."""
        return hashlib.sha256(ascii((self.source, self.entries)).encode()).hexdigest()[:16]

    @property
    def sizes(self) -> list[int]:
        return [entry.size for entry in self.entries if entry.size is not None]


def survey_all(paths: Mapping[str, Path], variable: str) -> dict[str, Survey]:
    """Those of a variable's absolute paths that exist. Dotfiles below them stay behind, and links are followed."""

    def refusal(reason: str) -> TransferError:
        return TransferError(f"{variable} cannot travel: {reason}.")

    surveys: dict[str, Survey] = {}
    total = count = 0
    try:
        for literal, source in paths.items():
            if not source.exists():
                continue
            if len(surveys) == PATH_LIMIT:
                raise refusal(f"it holds over {PATH_LIMIT} paths. Send their folder, and list it in the cell")
            if not source.is_dir() and not source.is_file():
                raise refusal(f"{source} is neither a file nor a folder. Send it as a string")
            if Path.home().resolve().is_relative_to(source.resolve()):
                raise refusal(f"{source} is, or holds, your home folder. Name the dataset's own folder")
            entries = []
            for entry in _walk(str(source), source.name, frozenset()):
                entries.append(entry)
                total, count = total + (entry.size or 0), count + 1
                if total > SIZE_LIMIT or count > ENTRY_LIMIT:
                    limit = phrases.size(SIZE_LIMIT) if total > SIZE_LIMIT else phrases.count(ENTRY_LIMIT, "file")
                    raise refusal(f"{source} brings it over {limit}. {_TOO_MUCH}")
            surveys[literal] = Survey(source, tuple(entries))
    except (OSError, ValueError) as error:
        raise refusal(f"{error}. Make it readable, or send the path as a string") from None
    return surveys


def version_of(status: os.stat_result) -> int:
    # Unlike the modification time, `cp -p` and `tar` cannot set this back.
    return status.st_ctime_ns


def _walk(path: str, name: str, ancestors: frozenset[tuple[int, int]]) -> Iterator[Entry]:
    try:
        status = os.stat(path)
    except OSError:  # a link to nothing
        return
    if stat.S_ISREG(status.st_mode):
        yield Entry(name, status.st_size, version_of(status))
    elif stat.S_ISDIR(status.st_mode) and (identity := (status.st_dev, status.st_ino)) not in ancestors:
        yield Entry(name, None, 0)
        for child in sorted(os.listdir(path)):
            if not child.startswith("."):
                yield from _walk(f"{path}/{child}", f"{name}/{child}", ancestors | {identity})
