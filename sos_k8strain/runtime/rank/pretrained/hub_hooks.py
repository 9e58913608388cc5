"""Lets code load a mounted repository by its name, while any other still comes from the hub.

huggingface_hub's variables could not do that: they apply to every repository, and are read once, at an import that may
have been the fork server's. So its requests about a mounted repository are answered here. That repository's place in
its cache becomes a folder of links to the mount, which spares a copy and also serves its offline mode.
"""

from __future__ import annotations

import functools
import io
import os
import sys
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qs, urlsplit

from ...protocol.commands import Repository
from ...system.trees import inside, replace_text
from ..import_hooks import after_import
from ..reporting import seat
from . import adapters, hub_api

_mounts: dict[str, Repository] = {}
_versions: dict[tuple[str, str], dict[str, hub_api.Version]] = {}


def provide(mount: str, repository: Repository | None) -> None:
    _install()
    _mounts.pop(mount, None)
    _mounts.update({mount: repository} if repository else {})
    _versions.clear()
    _versions.update(hub_api.versions_among(list(_mounts.values())))
    _cache_folder.cache_clear()
    adapters.note_pins(dict(_pinned()))


def _pinned() -> Iterator[tuple[str, str]]:
    for (kind, name), revisions in _versions.items():
        if kind == "model" and "main" in revisions and (whole := revisions["main"].whole) and whole.revision:
            yield name, whole.commit


@functools.cache
def _install() -> None:
    for client in ("httpx", "httpx2"):
        after_import(client, _intercept_httpx)
    after_import("requests", _intercept_requests)  # before huggingface_hub 1.0
    for module in ("huggingface_hub.file_download", "huggingface_hub._snapshot_download"):
        after_import(module, _redirect_cache)
    after_import("datasets.load", _allow_offline)


def _answer(method: str, url: str, span: str, body: bytes) -> hub_api.Response | None:
    hub = getattr(sys.modules.get("huggingface_hub.constants"), "ENDPOINT", None)
    if not (hub and _versions):
        return None
    if url.lower().startswith(f"{hub.lower()}/"):
        return hub_api.answer(_versions, method, url[len(hub) :], span, body)
    # `datasets` also asks the hub's viewer for a summary, and counts each load. It does without either.
    parts, datasets = urlsplit(url), [name for kind, name in _versions if kind == "dataset"]
    if url.startswith(hub.replace("://", "://datasets-server.")) and parts.path in ("/info", "/parquet"):
        return hub_api.not_found() if parse_qs(parts.query).get("dataset", [""])[0].lower() in datasets else None
    is_a_count = method == "HEAD" and url.startswith("https://s3.amazonaws.com/datasets.huggingface.co/")
    return hub_api.not_found() if is_a_count and datasets else None


def _intercept_httpx(httpx: Any) -> None:
    send = httpx.Client.send

    @functools.wraps(send)
    def answer_or_send(client: Any, request: Any, **options: Any) -> Any:
        body = getattr(request, "_content", b"")  # `content` raises for an upload that is streamed
        if not (found := _answer(request.method, str(request.url), request.headers.get("Range", ""), body)):
            return send(client, request, **options)
        response = httpx.Response(found.status, headers=found.headers, content=found.chunks, request=request)
        if not options.get("stream"):
            response.read()
        return response

    httpx.Client.send = answer_or_send


def _intercept_requests(requests: Any) -> None:
    send = requests.Session.send

    @functools.wraps(send)
    def answer_or_send(session: Any, request: Any, **options: Any) -> Any:
        body = request.body.encode() if isinstance(request.body, str) else request.body
        body = body if isinstance(body, bytes) else b""
        if not (found := _answer(request.method, request.url, request.headers.get("Range", ""), body)):
            return send(session, request, **options)
        response = requests.Response()
        response.status_code, response.url, response.request = found.status, request.url, request
        response.headers.update(found.headers)
        response.raw = _Chunks(found.chunks)
        return response

    requests.Session.send = answer_or_send


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._chunk = io.BytesIO()

    def readinto(self, buffer: Any) -> int:
        if not (size := self._chunk.readinto(buffer)):
            self._chunk = io.BytesIO(next(self._chunks, b""))
        return size or self._chunk.readinto(buffer)


def _allow_offline(module: Any) -> None:
    """Offline, `load_dataset` would not even ask. For a dataset that is not mounted, huggingface_hub still refuses."""
    if refuse := getattr(module, "_raise_if_offline_mode_is_enabled", None):

        def refuse_unless_mounted(*arguments: Any) -> None:
            if not any(kind == "dataset" for kind, _ in _versions):
                refuse(*arguments)

        module._raise_if_offline_mode_is_enabled = refuse_unless_mounted


def _redirect_cache(module: Any) -> None:
    """The result is joined to the cache's path, so an absolute one replaces that, whichever `cache_dir` was given."""
    if not (folder_name := getattr(module, "repo_folder_name", None)):
        return

    @functools.wraps(folder_name)
    def ours_or_theirs(*, repo_id: str, repo_type: str) -> Any:
        key = (repo_type, repo_id.lower())
        return _cache_folder(key) if key in _versions else folder_name(repo_id=repo_id, repo_type=repo_type)

    module.repo_folder_name = ours_or_theirs


@functools.cache
def _cache_folder(key: tuple[str, str]) -> str:
    folder = os.path.join(seat().scratch, "hub", f"{key[0]}s--{key[1].replace('/', '--')}")
    for version in set(_versions[key].values()):
        for name, path in version.files.items():
            link = inside(folder, f"snapshots/{version.commit}/{name}")
            os.makedirs(os.path.dirname(link), exist_ok=True)
            os.symlink(path, partial := f"{link}.{os.urandom(4).hex()}")
            os.replace(partial, link)  # the rank's children may be doing the same
    for revision, version in _versions[key].items():
        replace_text(inside(folder, f"refs/{revision}"), version.commit)
    return folder
