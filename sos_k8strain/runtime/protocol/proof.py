"""How an agent shows that it is a certain pod's, before the kernel gives it the token."""

from __future__ import annotations

import hmac

UID_VARIABLE = "_K8STRAIN_POD_UID"


def proof(token: bytes, nonce: object, pod_uid: str, port: int) -> str:
    """With the port in it, a listener on another port cannot pass on the agent's answer as its own."""
    key = hmac.digest(token, b"proof", "sha256")  # the token itself signs exit records, and anyone may send a nonce
    return hmac.digest(key, f"{pod_uid} {port} {nonce!a}".encode(), "sha256").hex()
