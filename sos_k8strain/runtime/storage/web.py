"""HTTP requests to stores, on connections that are kept. No error repeats a URL's query, which may be a signature."""

from __future__ import annotations

import contextlib
import html
import http.client
import json
import re
import socket
import ssl
import threading
import time
import urllib.request
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeVar
from urllib.parse import urljoin, urlsplit

from .web_response import Answer

T = TypeVar("T")

CHUNK_BYTES = 1 << 20
CONNECT_SECONDS = 10.0
READ_SECONDS = 60.0
_PAUSES = (0.0, 0.5, 2.0)  # the first failure is mostly a kept connection that the server has closed
_MOST_REDIRECTS = 5
_ERROR_BYTES = 1 << 14


class Link(NamedTuple):
    url: str
    headers: Mapping[str, str]


class WebError(OSError):
    """`status` is None where no whole answer came."""

    def __init__(self, message: str, status: int | None = None, *, is_final: bool = False) -> None:
        super().__init__(message)
        self.status = status
        self.may_pass = not is_final and (status is None or status == 429 or status >= 500)


class Unreachable(WebError):
    pass


def with_retries(attempt: Callable[[], T]) -> T:
    for pause in _PAUSES:
        try:
            return attempt()
        except WebError as error:
            if not error.may_pass:
                raise
        time.sleep(pause)
    return attempt()


@contextlib.contextmanager
def unless_missing() -> Iterator[None]:
    try:
        yield
    except WebError as error:
        if error.status not in (404, 410):
            raise


def reason_in(body: bytes) -> str:
    """What S3, Azure, WebHDFS or Alluxio say in an error's body."""
    text = body.decode(errors="replace")
    if said := re.findall(r"<(?:Code|Message)>([^<\n]+)", text):
        return html.unescape(": ".join(said))[:300]
    with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError, IndexError):
        fields = json.loads(text)
        return str(fields.get("RemoteException", fields)["message"].splitlines()[0][:300])
    return ""


class Web:
    """Threads may share it."""

    def __init__(self, route: Callable[[str], str] = lambda url: url) -> None:
        """`route` gives the URL by which another is reached from here."""
        self._route = route
        self._lock = threading.Lock()
        self._idle: dict[tuple[str, str], list[http.client.HTTPConnection]] = {}
        self._proxies: dict[tuple[str, str], str | None] = {}
        self._tls: ssl.SSLContext | None = None

    def ask(self, method: str, link: Link, body: bytes | Iterable[bytes] | None = None) -> bytes:
        with self.open(method, link, body) as response:
            return b"".join(chunks_of(response))

    def header_of(self, url: str, name: str) -> str | None:
        """Whatever the answer's status."""
        with self._exchange("HEAD", url, {}, None) as response:
            return response.getheader(name)

    @contextlib.contextmanager
    def open(
        self, method: str, link: Link, body: bytes | Iterable[bytes] | None = None
    ) -> Iterator[http.client.HTTPResponse]:
        """Follows a GET's redirects, and raises WebError for a refusal."""
        url, headers = link
        for _ in range(_MOST_REDIRECTS):
            with self._exchange(method, self._route(url), headers, body) as response:
                place = response.getheader("Location") if 300 < response.status < 400 else None
                if response.status < 300 or (place and method != "GET"):
                    yield response
                    return
                said = next(chunks_of(response, _ERROR_BYTES), b"")
            if not place:
                reason = reason_in(said) or response.reason
                raise WebError(f"{urlsplit(url).hostname} answered {response.status} ({reason})", response.status)
            if urlsplit(place := urljoin(url, place)).netloc != urlsplit(url).netloc:
                headers = {name: value for name, value in headers.items() if name != "Authorization"}
            url = place
        raise WebError(f"{urlsplit(url).hostname} redirects without end", is_final=True)

    def close(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, {}
        for connections in idle.values():
            for connection in connections:
                connection.close()

    @contextlib.contextmanager
    def _exchange(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | Iterable[bytes] | None
    ) -> Iterator[http.client.HTTPResponse]:
        scheme, _, rest = url.partition("://")
        host, _, target = rest.partition("/")
        connection = self._connection(scheme, host)
        try:
            try:
                is_proxied = scheme == "http" and self._proxies[scheme, host]
                try:
                    connection.request(method, url if is_proxied else f"/{target}", body, dict(headers))
                except (BrokenPipeError, ConnectionResetError):
                    if body is None or connection.sock is None:  # else the server may have said why it hung up
                        raise
                response = connection.getresponse()
            except (ConnectionError, socket.timeout, ssl.SSLError, http.client.HTTPException) as error:
                raise _broken(f"{host} gave no answer", error) from None
            yield response
        except BaseException:
            connection.close()
            raise
        if response.length == 0:
            response.close()
        if response.isclosed() and connection.sock:
            with self._lock:
                self._idle.setdefault((scheme, host), []).append(connection)
        else:
            connection.close()

    def _connection(self, scheme: str, host: str) -> http.client.HTTPConnection:
        with self._lock:
            if idle := self._idle.get((scheme, host)):
                return idle.pop()
            if (scheme, host) not in self._proxies:
                self._proxies[scheme, host] = _proxy_for(scheme, host)
            if scheme == "https" and self._tls is None:
                self._tls = ssl.create_default_context()
        proxy = self._proxies[scheme, host]
        connection: http.client.HTTPConnection
        try:
            if scheme == "https":
                connection = http.client.HTTPSConnection(proxy or host, timeout=CONNECT_SECONDS, context=self._tls)
                if proxy:
                    connection.set_tunnel(host)
            elif scheme == "http":
                connection = http.client.HTTPConnection(proxy or host, timeout=CONNECT_SECONDS)
            else:
                raise ValueError(f"{scheme} is not HTTP")
            connection.connect()
        except (OSError, ValueError, http.client.HTTPException) as error:
            is_final = not isinstance(error, ConnectionError)
            raise Unreachable(f"cannot reach {host} ({error})", is_final=is_final) from None
        connection.sock.settimeout(READ_SECONDS)
        connection.response_class = Answer
        return connection


def chunks_of(response: http.client.HTTPResponse, size: int = CHUNK_BYTES) -> Iterator[bytes]:
    try:
        while chunk := response.read(size):
            yield chunk
    except (OSError, http.client.HTTPException) as error:
        raise _broken("the answer broke off", error) from None
    if response.length:
        raise WebError(f"the answer ended {response.length:,} bytes early")


def _broken(what: str, error: Exception) -> WebError:
    """A silence has cost a minute already."""
    return WebError(f"{what} ({str(error) or type(error).__name__})", is_final=isinstance(error, socket.timeout))


def is_loopback(host: str) -> bool:
    return bool(re.fullmatch(r"(?i)localhost|127(\.\d+){3}|::1|0\.0\.0\.0", host))


def _proxy_for(scheme: str, host: str) -> str | None:
    proxy = urllib.request.getproxies().get(scheme)
    if not proxy or is_loopback(urlsplit(f"//{host}").hostname or "") or urllib.request.proxy_bypass(host):
        return None
    return urlsplit(proxy if "://" in proxy else f"//{proxy}").netloc.rpartition("@")[2]
