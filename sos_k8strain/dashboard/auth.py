"""Authentication and cross-site checks. Whoever passes can run code as the user, so each holds if another fails."""

import hmac
import re
import secrets
from urllib.parse import quote, urlencode

from flask import abort, redirect, request
from werkzeug import Response

from sos_k8strain.dashboard.address import Address

_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")  # on any port, for tunnels
_READING = ("GET", "HEAD")
_HEADERS = {
    # Plotly writes style sheets of its own. They can fetch nothing, since no other source is allowed.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'self'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # with no-referrer, our own forms would have no Origin
    "X-Content-Type-Options": "nosniff",
}


class Authenticator:
    def __init__(self, port: int, address: Address | None) -> None:
        self.token, self.form_key, self._session_id = (secrets.token_hex(24) for _ in range(3))
        self._cookie = f"k8strain-{port}"  # browsers share cookies between ports
        self._address = address

    def check(self) -> Response | None:
        """Aborts, or returns an answer in place of the page, or lets the request through."""
        self._check_host()
        self._check_site()
        if request.endpoint == "static":  # the page that asks for the token needs its style
            return None
        if request.method in _READING and _matches(self.token, request.args.get("token", "")):
            return self._log_in()
        has_token = _matches(f"token {self.token}", request.headers.get("Authorization", ""))
        if not has_token and not any(
            _matches(self._session_id, each) for each in request.cookies.getlist(self._cookie)
        ):
            abort(401)
        if request.method not in _READING and not _matches(self.form_key, request.form.get("key", "")):
            abort(403, "That form is not this dashboard's, or is from before it started. Go back, and reload the page.")
        return None

    @staticmethod
    def add_security_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    def _check_host(self) -> None:
        """A site can point its own name at 127.0.0.1, and would then count as our origin."""
        host = re.sub(r":\d+$", "", request.headers.get("Host", "")).lower()
        if host not in _LOOPBACK and not (self._address and host == self._address.host):
            abort(403, "The dashboard does not answer to this host name. Behind a proxy, start it with --url.")

    def _check_site(self) -> None:
        """Another port of this machine is the same site to a cookie, but not to us."""
        headers = request.headers
        is_a_link = request.method in _READING and headers.get("Sec-Fetch-Dest") == "document"
        ours = [f"{scheme}://{headers['Host'].lower()}" for scheme in ("http", "https")]
        ours += [self._address.origin] if self._address else []
        is_foreign = headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin") and not is_a_link
        if is_foreign or headers.get("Origin", ours[0]) not in ours:
            abort(403, "The dashboard takes no requests from other sites. Behind a proxy, start it with --url.")

    def _log_in(self) -> Response:
        """Takes the token out of the address bar."""
        query = urlencode([pair for pair in request.args.items(multi=True) if pair[0] != "token"])
        response = redirect(f"./{quote(request.path.rpartition('/')[2])}{'?' * bool(query)}{query}", 303)
        address = self._address
        is_secure = bool(address and address.origin == f"https://{request.headers['Host'].lower()}")
        # With no path, the browser takes the page's folder, which is the prefix whether we know of it or not.
        response.set_cookie(self._cookie, self._session_id, path=None, httponly=True, samesite="Lax", secure=is_secure)
        return response


def _matches(secret: str, given: str) -> bool:
    return hmac.compare_digest(secret.encode(), given.encode(errors="replace"))
