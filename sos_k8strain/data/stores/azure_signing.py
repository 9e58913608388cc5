"""Signs a URL for one blob, with the account's key. obstore signs the name as it is escaped, which Azure refuses."""

import base64
import datetime
import hmac
from urllib.parse import urlencode

_VERSION = "2020-12-06"
_PERMISSIONS = {"GET": "r", "HEAD": "r", "PUT": "cw", "DELETE": "d"}


def signature(method: str, account: str, key: str, blob: str, valid_for: datetime.timedelta) -> str:
    """The query of a service SAS. `blob` starts with its container."""
    expiry = f"{datetime.datetime.now(datetime.timezone.utc) + valid_for:%Y-%m-%dT%H:%M:%SZ}"
    # The blanks are the terms that we leave out, in their fixed places.
    terms = [_PERMISSIONS[method], "", expiry, f"/blob/{account}/{blob}", *[""] * 3, _VERSION, "b", *[""] * 7]
    digest = hmac.digest(base64.b64decode(key), "\n".join(terms).encode(), "sha256")
    return urlencode(
        {"sv": _VERSION, "sr": "b", "sp": _PERMISSIONS[method], "se": expiry, "sig": base64.b64encode(digest)}
    )
