"""Answers, from mounted repositories, the requests with which libraries read the Hugging Face hub."""

from __future__ import annotations

import functools
import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import parse_qs, quote, unquote, urlsplit

from ...protocol.commands import Repository
from ...system.trees import marks_below

_CHUNK_BYTES = 1 << 20
_ROUTE = r"(?P<name>[^/]+(?:/[^/]+)??)"
_REVISION = r"(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+)"
_FILE = re.compile(rf"/(?:(?P<kind>dataset)s/)?{_ROUTE}/(?P<action>resolve)/{_REVISION}/(?P<path>.+)")
_API = re.compile(
    rf"/api/(?P<kind>model|dataset)s/{_ROUTE}"
    rf"(?:/(?P<action>revision|tree|paths-info)/{_REVISION}(?:/(?P<path>.*))?|/auth-check)?"
)
_STATISTICS = ("/api/telemetry/", "/api/agent-harnesses")  # which a pod with no route would wait for


class Response(NamedTuple):
    status: int
    headers: dict[str, str]
    chunks: Iterator[bytes]


class Version:
    """What the mounts hold of one commit."""

    def __init__(self, mounts: Sequence[Repository]) -> None:
        self.commit = mounts[0].commit
        self.whole = next((each for each in mounts if each.is_whole), None)
        self._mounts = mounts

    @functools.cached_property
    def files(self) -> dict[str, str]:
        """Each one's path here, by its name in the repository."""
        found = ((each, name) for each in self._mounts for name in marks_below(each.folder))
        return dict(sorted((f"{each.place}/{name}".lstrip("/"), f"{each.folder}/{name}") for each, name in found))

    @functools.cached_property
    def folders(self) -> set[str]:
        return {name[:at] for name in self.files for at, letter in enumerate(name) if letter == "/"}

    def describe(self, name: str) -> dict[str, Any]:
        identifier = hashlib.sha256(os.fsencode(f"{self.commit}/{name}")).hexdigest()[:40]
        if name in self.files:
            return {"type": "file", "path": name, "oid": identifier, "size": os.path.getsize(self.files[name])}
        return {"type": "directory", "path": name, "oid": identifier, "size": 0}


def versions_among(mounts: Sequence[Repository]) -> dict[tuple[str, str], dict[str, Version]]:
    """By kind and name, and then by revision. If just one commit is mounted, it is also the default."""
    versions: dict[tuple[str, str], dict[str, Version]] = {}
    for key in {(each.kind, each.name.lower()) for each in mounts}:
        own = [each for each in mounts if (each.kind, each.name.lower()) == key]
        commits = {each.commit: Version([other for other in own if other.commit == each.commit]) for each in own}
        only = {"main": commits[own[0].commit]} if len(commits) == 1 else {}
        versions[key] = {**commits, **only, **{each.revision or "main": commits[each.commit] for each in own}}
    return versions


def answer(
    versions: Mapping[tuple[str, str], Mapping[str, Version]], method: str, url: str, span: str, body: bytes
) -> Response | None:
    """`url` starts after the hub's address, and `span` is the Range header. None leaves the request to the hub."""
    parts = urlsplit(url)
    if parts.path.startswith(_STATISTICS):
        return not_found()
    if not (route := _API.fullmatch(parts.path) or _FILE.fullmatch(parts.path)):
        return None
    kind, action, path = route["kind"] or "model", route["action"], unquote(route["path"] or "").strip("/")
    version = versions.get((kind, route["name"].lower()), {}).get(unquote(route["revision"] or "main"))
    if not version or method not in (("POST",) if action == "paths-info" else ("GET", "HEAD")):
        return None
    if action == "resolve" and path in version.files:
        return _file(version, path, span, with_content=method == "GET")
    if not (whole := version.whole):  # so only the hub knows what else there is
        return None
    if action == "resolve":
        if path in whole.left_out:
            raise FileNotFoundError(
                f"The mount of {whole.name} leaves out {path}, as another format of its weights. "
                f"Add `%data mount NAME hf://{whole.name}@{quote(whole.revision or 'main', safe='')}/{path}`"
            )
        return not_found(version.commit)
    if action == "tree":
        return _tree(version, path, recursive="recursive=true" in parts.query.lower())
    if action == "paths-info":
        asked = json.loads(body)["paths"] if body.startswith(b"{") else parse_qs(body.decode()).get("paths", [])
        names = (name.strip("/") for name in asked)
        return _as_json([version.describe(name) for name in names if name in version.files or name in version.folders])
    siblings = [{"rfilename": name, "size": os.path.getsize(file)} for name, file in version.files.items()]
    facts = {"id": whole.name, "sha": version.commit, "siblings": siblings, "private": False, "gated": False}
    return _as_json({"tags": [], **whole.about, **facts})


def not_found(commit: str = "") -> Response:
    return Response(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit} if commit else {}, iter(()))


def _tree(version: Version, path: str, *, recursive: bool) -> Response:
    if path and path not in version.folders:
        return not_found(version.commit)
    start = f"{path}/".lstrip("/")
    below = (name for name in (*sorted(version.folders), *version.files) if name.startswith(start))
    return _as_json([version.describe(name) for name in below if recursive or "/" not in name[len(start) :]])


def _file(version: Version, name: str, span: str, *, with_content: bool) -> Response:
    facts = version.describe(name)
    status, start, end = 200, 0, facts["size"]
    headers = {"X-Repo-Commit": version.commit, "ETag": f'"{facts["oid"]}"', "Accept-Ranges": "bytes"}
    if match := re.fullmatch(r"bytes=(\d+)-(\d*)", span):
        status, start, end = 206, int(match[1]), min(int(match[2] or end) + 1, end)
        if start >= end:
            return Response(416, {}, iter(()))
        headers["Content-Range"] = f"bytes {start}-{end - 1}/{facts['size']}"
    chunks = _read(version.files[name], start, end) if with_content else iter(())
    return Response(status, {**headers, "Content-Length": str(end - start)}, chunks)


def _read(path: str, start: int, end: int) -> Iterator[bytes]:
    with open(path, "rb") as file:
        file.seek(start)
        for at in range(start, end, _CHUNK_BYTES):
            yield file.read(min(_CHUNK_BYTES, end - at))


def _as_json(value: object) -> Response:
    return Response(200, {"Content-Type": "application/json"}, iter([json.dumps(value).encode()]))
