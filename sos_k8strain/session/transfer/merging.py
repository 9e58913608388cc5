"""Makes one folder of the pods' listings of it. Pure."""

from collections.abc import Container, Iterable, Mapping
from pathlib import PurePosixPath
from typing import NamedTuple


class RemoteFile(NamedTuple):
    pod: str
    path: PurePosixPath
    size: int | None  # None for a folder
    version: int = 0
    modified: int = 0
    is_executable: bool = False

    def is_same(self, other: "RemoteFile") -> bool:
        """A file keeps its time of modification as it goes from pod to pod."""
        if self.size is None or self.size != other.size:
            return self.size == other.size
        return self.version == other.version if self.pod == other.pod else self.modified == other.modified


Listing = Mapping[str, RemoteFile]  # by name, which starts with "."


class Merged(NamedTuple):
    files: Listing
    rivals: list[RemoteFile]  # other pods' own versions of those names


def merge(first: Listing, unshared_by_first: Container[str], others: Iterable[Listing]) -> Merged:
    """The `others` have only what their pods wrote and did not share. That is later than what the first has shared."""
    files, rivals, taken = dict(first), [], set()
    for name, file in (each for listing in others for each in listing.items()):
        held = files.get(name)
        if held and held.is_same(file):
            taken.add(name)
        elif name in taken or name in unshared_by_first or _is_in_the_way(name, file, files):
            rivals.append(file)
        else:
            files |= {each: file._replace(size=None) for each in _folders_of(name) if each not in files}
            files[name] = file
            taken.add(name)
    return Merged(files, rivals)


def _is_in_the_way(name: str, file: RemoteFile, files: Listing) -> bool:
    """Whether a file would take a folder's place, or the reverse."""
    is_folder = {**dict.fromkeys(_folders_of(name), True), name: file.size is None}
    return any(each in files and (files[each].size is None) != is_folder[each] for each in is_folder)


def _folders_of(name: str) -> list[str]:
    parts = name.split("/")
    return ["/".join(parts[:count]) for count in range(1, len(parts))]
