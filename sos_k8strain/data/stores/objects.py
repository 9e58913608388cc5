"""S3, Google Cloud Storage and Azure Blob Storage, through obstore."""

import contextlib
import datetime
import functools
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import quote

import obstore
from obstore import exceptions
from obstore.store import AzureStore, GCSStore, S3Store

from sos_k8strain.core.dataset import Mount
from sos_k8strain.data.errors import StoreError
from sos_k8strain.data.request_log import logged_request
from sos_k8strain.data.stores import azure_signing
from sos_k8strain.data.stores.credentials import find_access
from sos_k8strain.data.stores.store import Store, folder_named, joined, with_parents
from sos_k8strain.data.work import Work
from sos_k8strain.runtime.storage import sinks
from sos_k8strain.runtime.storage.downloading import File, SourceChanged
from sos_k8strain.runtime.storage.web import (
    CHUNK_BYTES,
    CONNECT_SECONDS,
    READ_SECONDS,
    Link,
    Unreachable,
    Web,
    reason_in,
)

_VALID_FOR = datetime.timedelta(hours=12)
_DEFAULT_REGION = "us-east-1"
_REFRESH_SECONDS = 10.0
_MIN_PART = 8 << 20
_MAX_MARKERS = 100  # each costs a request
# The default limit is on a whole request, which no large file meets.
_CLIENT = {
    "allow_http": True,
    "timeout": "7d",
    "connect_timeout": f"{CONNECT_SECONDS:.0f}s",
    "read_timeout": f"{READ_SECONDS:.0f}s",
}
_RETRIES = {"max_retries": 3, "retry_timeout": datetime.timedelta(seconds=15)}


class ObjectStore(Store):
    checks_versions = True
    has_folders = False

    def __init__(self, mount: Mount, work: Work, to_write: bool) -> None:
        super().__init__(mount, work, to_write)
        self._scheme, self._bucket = mount.location.scheme, mount.location.host.partition("@")[0]
        self._access = access = find_access(mount, work)
        self._refresh_at = time.monotonic() + _REFRESH_SECONDS
        self._region = access.region or (
            _DEFAULT_REGION if access.endpoint or self._scheme != "s3" else region_of(self._bucket)
        )
        self.address = (
            access.endpoint
            or {
                "s3": f"https://s3.{self._region}.amazonaws.com",
                "gs": "https://storage.googleapis.com",
                "az": f"https://{access.config.get('account_name')}.blob.core.windows.net",
            }[self._scheme]
        )

    @property
    def has_links(self) -> bool:
        return self._access.can_sign

    def status(self, path: str) -> File | None:
        """Listing comes first, because only its refusal says why."""
        refusal = None
        try:
            with self._request("list"):
                if next(iter(self._client.list(path or None, chunk_size=1)), None) or not path:
                    return folder_named(path)
        except StoreError as error:
            refusal = error  # a public object may lie in a bucket that nobody may list
        try:
            with self._request("head"):
                if path:
                    return _as_file(self._client.head(path), path.rpartition("/")[0])
        except OSError as error:
            if not (refusal or isinstance(error, FileNotFoundError)):
                raise
        if refusal:
            raise refusal
        return None

    def children(self, path: str) -> Iterable[File]:
        with self._request("list"):
            found = self._client.list_with_delimiter(path or None)
        files = (_as_file(each, path) for each in found["objects"] if each["path"] != path)
        return [*map(folder_named, found["common_prefixes"]), *files]

    def walk(self, path: str) -> Iterator[File]:
        """A console marks a folder with an empty object, which obstore lists as a file of that name."""
        empty, folders = [], {""}
        with self._request("list"):
            for page in self._client.list(path or None, chunk_size=1000):
                for file in (_as_file(each, path) for each in page):
                    folders.add(file.name.rpartition("/")[0])
                    if file.size:
                        yield file
                    else:
                        empty.append(file)
        folders = with_parents(folders)
        empty = [file for file in empty if file.name not in folders]
        doubtful = [file for file in empty if "." not in file.name.rpartition("/")[2]][:_MAX_MARKERS]
        markers = {file for file in doubtful if self._is_marker(joined(path, file.name))}
        yield from (file for file in empty if file not in markers)

    def links(self, base: str, files: Sequence[File]) -> list[Link]:
        # Or Google would unpack what was stored compressed, to another size than it lists.
        headers = {"Accept-Encoding": "gzip"} if self._scheme == "gs" else {}
        urls = self._urls("GET", [base + file.name for file in files])
        return [Link(url, {**headers, **_if_match(file, "If-Match")}) for url, file in zip(urls, files, strict=True)]

    def read(self, base: str, file: File) -> Iterator[bytes]:
        try:
            with self._request("get"):
                yield from self._client.get(base + file.name, options=_if_match(file, "if_match")).stream(CHUNK_BYTES)
        except (FileNotFoundError, exceptions.PreconditionError):
            raise SourceChanged(file.name) from None

    def write(self, path: str, size: int, chunks: Iterable[bytes]) -> None:
        failures: list[BaseException] = []

        def watched() -> Iterator[bytes]:
            try:
                yield from chunks
            except BaseException as error:
                failures.append(error)
                raise

        part = max(_MIN_PART, size // 9000)  # an upload has 10,000 parts at most
        try:
            with self._request("put"):
                content = b"".join(chunks) if size <= part else watched()
                self._client.put(path, content, use_multipart=size > part, chunk_size=part, max_concurrency=2)
        except Exception:
            if failures:  # which obstore has wrapped
                raise failures[0] from None
            raise

    def make_folder(self, path: str) -> None:
        """A prefix needs no making."""

    def remove(self, path: str, names: Sequence[str], *, keep_root: bool) -> None:
        for at in range(0, len(names), 1000):
            self.work.progress.tick()
            with self._request("delete"):
                self._client.delete([joined(path, name) for name in names[at : at + 1000]])

    def target(self, base: str, *, with_credentials: bool) -> dict[str, Any]:
        if self.mount.anonymous or not self._access.can_sign:
            raise StoreError("these credentials cannot sign an upload", "Use a service account's or an account's key")
        target = {"kind": "objects", "part_bytes": sinks.PART_BYTES if self._access.credentials else None}
        return target | (self._own_signing(base) if with_credentials and self._access.credentials else {})

    def sign(self, base: str, method: str, name: str, query: Mapping[str, str]) -> Link:
        if self._access.credentials.get("token") and not self.mount.secret and time.monotonic() > self._refresh_at:
            # Temporary credentials last an hour or so, and the user may have renewed them.
            self._access, self._refresh_at = find_access(self.mount, self.work), time.monotonic() + _REFRESH_SECONDS
        if self._access.credentials:
            return sinks.s3_signer(self._own_signing(base))(method, name, query)
        headers = {"x-ms-blob-type": "BlockBlob"} if (self._scheme, method) == ("az", "PUT") else {}
        return Link(self._urls(method, [base + name])[0], headers)

    def _own_signing(self, base: str) -> dict[str, Any]:
        return {
            "url": f"{self.address}/{self._bucket}/{quote(base)}",
            "keys": {**self._access.credentials, "region": self._region},
        }

    def _urls(self, method: Any, paths: list[str]) -> list[str]:
        plain, config = (f"{self.address}/{self._bucket}/{quote(path)}" for path in paths), self._access.config
        if self.mount.anonymous:
            return list(plain)
        if self._scheme == "az":
            sign = functools.partial(azure_signing.signature, method, config["account_name"], config["account_key"])
            return [
                f"{url}?{sign(f'{self._bucket}/{path}', _VALID_FOR)}" for url, path in zip(plain, paths, strict=True)
            ]
        with _translated():
            if self._scheme == "gs" and "%23?" not in obstore.sign(self._signer, method, "#", _VALID_FOR):
                paths = [quote(path) for path in paths]  # obstore has left that to us, and would sign another object
            return list(obstore.sign(self._signer, method, paths, _VALID_FOR))

    @contextlib.contextmanager
    def _request(self, operation: str) -> Iterator[None]:
        with logged_request(operation, self.address), _translated():
            yield

    def _is_marker(self, path: str) -> bool:
        try:
            with self._request("head"):
                self._client.head(path)
        except FileNotFoundError:
            return True
        return False

    @functools.cached_property
    def _client(self) -> Any:
        return self._client_at(self.route(self.address)) if self.needs_port_forward else self._signer

    @functools.cached_property
    def _signer(self) -> Any:
        return self._client_at(self.address)

    def _client_at(self, address: str) -> Any:
        options: dict[str, Any] = {"client_options": _CLIENT, "retry_config": _RETRIES, **self._access.config}
        if self._scheme == "gs":
            return GCSStore(self._bucket, base_url=address, **options)
        if self._scheme == "az":
            return AzureStore(self._bucket, endpoint=address, **options)
        if credentials := self._access.credentials:
            # As settings, they would be mixed with what the environment holds of other credentials.
            found = {
                "access_key_id": credentials["id"],
                "secret_access_key": credentials["secret"],
                "token": credentials["token"] or None,
            }
            options["credential_provider"] = lambda: {**found, "expires_at": None}
        options |= {"endpoint": address, "aws_endpoint_url_s3": address, "virtual_hosted_style_request": False}
        return S3Store(self._bucket, region=self._region, **options)


@functools.cache
def region_of(bucket: str) -> str:
    """AWS tells it to anyone, in the header of whatever it answers."""
    url = f"https://s3.amazonaws.com/{bucket}"
    with contextlib.closing(Web()) as web, logged_request("HEAD", url):
        return web.header_of(url, "x-amz-bucket-region") or _DEFAULT_REGION


def _as_file(found: Mapping[str, Any], folder: str) -> File:
    modified = found["last_modified"].timestamp()
    version = (found["e_tag"] or "").strip('"') or f"at {modified}"
    return File(found["path"][len(folder) :].lstrip("/"), found["size"], version, modified)


def _if_match(file: File, name: str) -> Any:
    return {} if file.version.startswith("at ") else {name: f'"{file.version}"'}


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    """obstore's own messages run to pages."""
    try:
        yield
    except exceptions.PreconditionError:
        raise
    except exceptions.BaseError as error:
        text = str(error).partition("\n\nDebug source")[0]
        status = re.search(r"status code: (\d+ [\w ]+)", text)
        said = reason_in(text.encode()) or (status[1] if status else "")
        if re.search("NoSuchBucket|ContainerNotFound", said):
            raise StoreError("there is no such bucket", "Check its name, and --endpoint") from None
        if re.search("Region|Redirect|HeaderMalformed", said) or "redirect without LOCATION" in text:
            raise StoreError(f"the bucket is in another region ({said})", "Name it with --region") from None
        if status and status[1][:3] in ("401", "403"):
            raise StoreError(
                f"the store refused the credentials ({said})", "Check them, and their permissions"
            ) from None
        if (host := re.search(r"://([^/ ]+)", text)) and "error sending request" in text:
            cause = re.findall(r'message: "([^"]+)"|(dns error|TimedOut|InvalidCertificate\(\s*\w+)', str(error))
            raise Unreachable(f"cannot reach {host[1]}" + (f" ({''.join(cause[-1])})" if cause else "")) from None
        if key := re.search(r'[Pp]ath "(.*?)"', text):
            raise StoreError(
                f"the key {key[1]!r} cannot be a file's name", "Rename it, or mount another prefix"
            ) from None
        raise OSError(said or re.sub(r"\?\S+", "", text)[:300]) from None
