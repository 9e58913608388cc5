"""Writes files to a store, each whole or not at all. A `target` from the kernel says which store, and how."""

from __future__ import annotations

import contextlib
import json
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol
from urllib.parse import quote, unquote, urlencode

from .sigv4 import signed_url
from .web import Link, Web, WebError, reason_in

PART_BYTES = 256 << 20
PARTIAL_SUFFIX = ".k8strain-partial"  # listings leave these out
# Without this, Alluxio goes by what it first saw of a source: it serves old bytes, or cuts a longer file short.
AFRESH = {"commonOptions": {"syncIntervalMs": 0}}
_ONE_REQUEST_BYTES = 5000 << 20

Content = Callable[[int, int], Iterable[bytes]]  # from an offset and a size
Signer = Callable[[str, str, Mapping[str, str]], Link]  # from a method, a name and a query


class Sink(Protocol):
    def put(self, name: str, size: int, content: Content) -> str | None:
        """Returns the new version, where the store tells it."""

    def delete(self, name: str) -> None: ...


def sink_for(target: Mapping[str, Any], web: Web, ask_the_kernel: Signer) -> Sink:
    if target["kind"] == "webhdfs":
        return WebHdfsSink(web, target["url"], target["user"])
    if target["kind"] == "alluxio":
        return AlluxioSink(web, target["url"], target["path"])
    return ObjectSink(web, s3_signer(target) if "keys" in target else ask_the_kernel, target["part_bytes"])


def s3_signer(target: Mapping[str, Any]) -> Signer:
    return lambda method, name, query: Link(signed_url(method, target["url"] + quote(name), query, target["keys"]), {})


class ObjectSink:
    def __init__(self, web: Web, sign: Signer, part_bytes: int | None) -> None:
        self._web = web
        self._sign = sign
        self._part_bytes = part_bytes

    def put(self, name: str, size: int, content: Content) -> str | None:
        if self._part_bytes and size > self._part_bytes:
            return self._put_in_parts(name, size, content, self._part_bytes)
        if size > _ONE_REQUEST_BYTES:
            raise OSError("with these credentials a file may have 5,000 MiB at most")
        return self._put(name, {}, size, content(0, size))

    def delete(self, name: str) -> None:
        try:
            self._web.ask("DELETE", self._sign("DELETE", name, {}))
        except WebError as error:
            if error.status != 404:
                raise

    def _put(self, name: str, query: Mapping[str, str], size: int, chunks: Iterable[bytes]) -> str:
        url, headers = self._sign("PUT", name, query)
        with self._web.open("PUT", Link(url, {**headers, "Content-Length": str(size)}), chunks) as response:
            if response.status >= 300:
                raise WebError("the store redirects the upload; check its region", response.status)
            return response.getheader("ETag", "").strip('"')

    def _put_in_parts(self, name: str, size: int, content: Content, step: int) -> str:
        upload = {"uploadId": _field("UploadId", self._web.ask("POST", self._sign("POST", name, {"uploads": ""}), b""))}
        try:
            parts = ""
            for number, offset in enumerate(range(0, size, step), 1):
                length = min(step, size - offset)
                tag = self._put(name, {**upload, "partNumber": str(number)}, length, content(offset, length))
                parts += f'<Part><PartNumber>{number}</PartNumber><ETag>"{tag}"</ETag></Part>'
            body = f"<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>".encode()
            return re.sub(
                r'"|&[#\w]+;', "", _field("ETag", self._web.ask("POST", self._sign("POST", name, upload), body))
            )
        except OSError:
            with contextlib.suppress(OSError):  # or the parts would be paid for
                self._web.ask("DELETE", self._sign("DELETE", name, upload))
            raise


class WebHdfsSink:
    def __init__(self, web: Web, url: str, user: str) -> None:
        self._web = web
        self._url = url
        self._user = user

    def link(self, name: str, operation: str, **query: object) -> Link:
        terms = urlencode({"op": operation, "user.name": self._user, **query}, quote_via=quote)
        return Link(f"{self._url}{quote(name)}?{terms}", {})

    def put(self, name: str, size: int, content: Content) -> None:
        """A broken upload leaves a short file, so it gets its name only when it is whole."""
        partial = _partial_for(name)
        with self._web.open("PUT", self.link(partial, "CREATE"), b"") as response:
            datanode = response.getheader("Location", "")
        try:
            self._web.ask("PUT", Link(datanode, _of_bytes(size)), content(0, size))
            self.rename(partial, name)
        except BaseException:
            with contextlib.suppress(OSError):
                self.delete(partial)
            raise

    def rename(self, name: str, new_name: str) -> None:
        destination = unquote(self._url.partition("/webhdfs/v1")[2]) + new_name
        # Without that option, a failure is answered with 200.
        self._web.ask("PUT", self.link(name, "RENAME", destination=destination, renameoptions="OVERWRITE"), b"")

    def delete(self, name: str) -> None:
        self._web.ask("DELETE", self.link(name, "DELETE"))


def alluxio_path(path: str) -> str:
    """As it goes in a URL. Alluxio would take any of the refused ones for another file's."""
    if "?" in path or "\\" in path or {".", ".."} & set(path.split("/")):
        raise ValueError(f"Alluxio cannot name {path}, because it would misread a ?, a backslash or a ..")
    return quote(path)


class AlluxioSink:
    def __init__(self, web: Web, url: str, path: str) -> None:
        self._web = web
        self._url = url
        self._path = path

    def put(self, name: str, size: int, content: Content) -> None:
        path, partial = self._path + name, self._path + _partial_for(name)
        alluxio_path(path)
        # With the default type, closing succeeds before the store has anything.
        stream = int(self._act(partial, "create-file", {"recursive": True, "writeType": "CACHE_THROUGH"}))
        streams = f"{self._url}/api/v1/streams/{stream}"
        try:
            try:
                self._web.ask("POST", Link(f"{streams}/write", _of_bytes(size)), content(0, size))
            finally:
                self._web.ask("POST", Link(f"{streams}/close", {}), b"")
            # The proxy answers a close with 200, even when the store has refused the file.
            written = json.loads(self._act(partial, "get-status", AFRESH)) if self._exists(partial) else {}
            if written.get("length") != size or not written["completed"]:
                raise WebError("Alluxio could not pass it on to the store, and its worker's log tells why")
        except BaseException:
            with contextlib.suppress(OSError):
                self._act(partial, "delete", {})
            raise
        self.delete(name)  # a rename replaces nothing
        self._act(partial, f"rename?dst={quote(path, safe='')}", {})

    def delete(self, name: str) -> None:
        if self._exists(self._path + name):
            self._act(self._path + name, "delete", {})

    def _exists(self, path: str) -> bool:
        return self._act(path, "exists", AFRESH) == b"true"

    def _act(self, path: str, action: str, options: Mapping[str, object]) -> bytes:
        link = Link(f"{self._url}/api/v1/paths/{alluxio_path(path)}/{action}", {"Content-Type": "application/json"})
        return self._web.ask("POST", link, json.dumps(options).encode())


def _partial_for(name: str) -> str:
    return posixpath.join(posixpath.dirname(name), f".{os.urandom(6).hex()}{PARTIAL_SUFFIX}")


def _of_bytes(size: int) -> dict[str, str]:
    return {"Content-Type": "application/octet-stream", "Content-Length": str(size)}


def _field(name: str, answer: bytes) -> str:
    """S3 can answer 200, and then tell of a failure."""
    if not (match := re.search(f"<{name}>([^<]+)", answer.decode(errors="replace"))):
        raise WebError(f"the store did not take the upload ({reason_in(answer)})")
    return match[1]
