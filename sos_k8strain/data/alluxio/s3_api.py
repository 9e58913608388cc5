"""The S3 interface of Alluxio's proxy. It works in both of the proxy's modes, and states each file's length."""

import datetime
from collections.abc import Iterator
from urllib.parse import unquote_plus, urlencode
from xml.etree import ElementTree

from sos_k8strain.data.errors import StoreError
from sos_k8strain.data.stores.store import folder_named
from sos_k8strain.runtime.storage.downloading import File
from sos_k8strain.runtime.storage.sinks import alluxio_path
from sos_k8strain.runtime.storage.web import Link, Web, WebError


class S3Api:
    def __init__(self, web: Web, proxy: str, user: str) -> None:
        self._web = web
        self._url = f"{proxy}/api/v1/s3"
        self._headers = {"Authorization": f"AWS4-HMAC-SHA256 Credential={user}/"}  # which is taken on trust

    def link(self, path: str) -> Link:
        if "/" not in path:
            raise StoreError(f"Alluxio's proxy serves no file in its root, such as {path}", "Mount a folder")
        return Link(f"{self._url}/{alluxio_path(path)}", self._headers)

    def listing(self, path: str, *, recursive: bool) -> Iterator[File]:
        """Named from the folder. Empty if there is none."""
        if not path:
            raise StoreError("in this mode Alluxio's root cannot be listed", "Mount a folder below it")
        bucket, _, prefix = f"{path}/".partition("/")
        # Without that encoding, a page with a name in another script is cut short.
        query = {"list-type": "2", "encoding-type": "url", "prefix": prefix} | ({} if recursive else {"delimiter": "/"})
        while True:
            try:
                answer = self._web.ask(
                    "GET", Link(f"{self._url}/{alluxio_path(bucket)}?{urlencode(query)}", self._headers)
                )
                page = ElementTree.fromstring(answer)
            except ElementTree.ParseError:
                raise OSError("Alluxio's listing broke off") from None
            except WebError as error:
                if error.status != 404:
                    raise
                return
            yield from (folder_named(unquote_plus(each.text or "")) for each in page.iterfind("CommonPrefixes/Prefix"))
            for entry in page.iterfind("Contents"):
                name, date = (
                    unquote_plus(entry.findtext("Key", "")).removeprefix(prefix),
                    entry.findtext("LastModified", ""),
                )
                if name and not name.endswith("/"):
                    modified = datetime.datetime.fromisoformat(date.replace("Z", "+00:00")).timestamp()
                    yield File(name, int(entry.findtext("Size", "0")), date, modified)
            if page.findtext("IsTruncated") != "true":
                return
            query["continuation-token"] = page.findtext("NextContinuationToken", "")
