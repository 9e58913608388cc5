"""Where browsers reach the dashboard when it is behind a proxy."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from sos_k8strain.core.errors import CellError

_DEFAULT_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class Address:
    origin: str  # as a browser writes it
    host: str
    prefix: str  # with no slash at its end, and still quoted

    @classmethod
    def of(cls, url: str) -> "Address":
        mistake = CellError(
            f"--url cannot be {url!r}. Give the whole address, as in https://hub.example.org/user/me/proxy/8780/."
        )
        try:
            parts = urlsplit(url)
            host, port = parts.hostname, parts.port
        except ValueError:
            raise mistake from None
        if parts.scheme not in _DEFAULT_PORTS or not host or "@" in parts.netloc or re.search(r"[?#\s]", url):
            raise mistake
        host = f"[{host}]" if ":" in host else host
        after = "" if port in (None, _DEFAULT_PORTS[parts.scheme]) else f":{port}"
        return cls(f"{parts.scheme}://{host}{after}", host, parts.path.rstrip("/"))

    def __str__(self) -> str:
        return f"{self.origin}{self.prefix}/"
