"""A file on the web, or a folder whose server shows an index of it."""

import email.utils
import hashlib
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser
from http.client import HTTPResponse
from urllib.parse import quote, unquote, urljoin

from sos_k8strain.core.dataset import Mount
from sos_k8strain.data.errors import StoreError
from sos_k8strain.data.stores.store import Store, folder_named, joined
from sos_k8strain.data.work import Work
from sos_k8strain.runtime.storage.downloading import File
from sos_k8strain.runtime.storage.web import Link, WebError, chunks_of, unless_missing, with_retries

_MAX_DEPTH = 32  # a link to a parent folder makes an index without end
_PAGES = (".html", ".htm")


class WebsiteStore(Store):
    def __init__(self, mount: Mount, work: Work, to_write: bool) -> None:
        super().__init__(mount, work, to_write)
        self.address = f"{mount.location.scheme}://{mount.location.host}"
        self._query = f"?{mount.location.query}" * bool(mount.location.query)
        self._takes_ranges = False

    def status(self, path: str) -> File | None:
        found = self._file(path, may_be_index=True)
        return found or self._file(f"{path}/", may_be_index=True)

    def children(self, path: str) -> Iterable[File]:
        if path.count("/") > self.root.count("/") + _MAX_DEPTH:
            raise StoreError(f"its index goes over {_MAX_DEPTH} folders deep", "Mount a folder with no loop in it")
        url = f"{self.address}/{quote(f'{path}/'.lstrip('/'))}"
        page = _Anchors()
        page.feed(with_retries(lambda: self.web.ask("GET", Link(url + self._query, {}))).decode(errors="replace"))
        urls = (unquote(urljoin(url, each).partition("#")[0]) for each in page.targets if "?" not in each)
        names = {link.removeprefix(unquote(url)) for link in urls if link.startswith(unquote(url))}
        direct = sorted(name for name in names if name.strip("./") and "/" not in name.rstrip("/"))

        def describe(name: str) -> File | None:
            self.work.progress.tick()
            return folder_named(name) if name.endswith("/") else self._file(joined(path, name), may_be_index=False)

        with ThreadPoolExecutor(8) as threads:
            return list(filter(None, threads.map(describe, direct)))

    def links(self, base: str, files: Sequence[File]) -> list[Link]:
        return [self._link(base + file.name) for file in files]

    def part_of(self, link: Link, offset: int, size: int) -> Link | None:
        return super().part_of(link, offset, size) if self._takes_ranges else None

    def _link(self, path: str) -> Link:
        return Link(f"{self.address}/{quote(path)}{self._query}", {})

    def _file(self, path: str, *, may_be_index: bool) -> File | None:
        """With a GET, because a signed address often allows no HEAD."""

        def attempt(headers: dict[str, str]) -> File:
            with self.web.open("GET", self._link(path)._replace(headers=headers)) as response:
                is_page = response.getheader("Content-Type", "").startswith("text/html")
                if may_be_index and is_page and not path.lower().endswith(_PAGES):
                    return folder_named(path)
                return self._described(path.rpartition("/")[2] or "index", response)

        with unless_missing():
            try:
                return with_retries(lambda: attempt({"Range": "bytes=0-0"}))
            except WebError as error:
                if error.status != 416:  # which an empty file gives
                    raise
                return attempt({})
        return None

    def _described(self, name: str, response: HTTPResponse) -> File:
        date = response.getheader("Last-Modified", "")
        modified = email.utils.mktime_tz(parsed) if (parsed := email.utils.parsedate_tz(date)) else 0
        version = response.getheader("ETag", "") + date
        self._takes_ranges = response.status == 206
        size = response.getheader("Content-Range", "").partition("/")[2] if self._takes_ranges else response.length
        if self._takes_ranges:
            response.read(1)
        if self._takes_ranges or (size is not None and version):
            return File(name, int(size or 0), version, modified)
        # The server says too little of it, so only its content can tell a change.
        digest, size = hashlib.sha256(), 0
        for chunk in chunks_of(response):
            self.work.progress.tick()
            digest.update(chunk)
            size += len(chunk)
        return File(name, size, digest.hexdigest(), modified)


class _Anchors(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.targets: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.targets += [value for name, value in attrs if (tag, name) == ("a", "href") and value]
