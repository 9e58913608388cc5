"""Keeps scripts out of what a pod displays. Jupyter would run them, and a script there can run code on this machine."""

from collections.abc import Mapping
from typing import Any

_INERT = ("text/plain", "text/latex", "image/png", "image/jpeg", "image/gif")


def harmless(forms: Mapping[str, Any]) -> dict[str, Any]:
    texts = {kind: form for kind, form in forms.items() if isinstance(form, str)}
    kept: dict[str, Any] = {kind: texts[kind] for kind in _INERT if kind in texts}
    if isinstance(forms.get("application/json"), dict | list):
        kept["application/json"] = forms["application/json"]
    if "text/html" in texts:
        kept["text/html"] = _clean(texts["text/html"])
    elif "text/markdown" in texts:
        import mistune

        kept["text/html"] = _clean(str(mistune.html(texts["text/markdown"])))
    elif "image/svg+xml" in texts:
        import base64

        # Some front ends put SVG into the page, scripts and all. In an image they never run.
        picture = base64.b64encode(texts["image/svg+xml"].encode(errors="replace")).decode()
        kept["text/html"] = f'<img src="data:image/svg+xml;base64,{picture}">'
    if not kept.get("text/html", "x").strip():
        del kept["text/html"]
    return kept


def _clean(page: str) -> str:
    import nh3

    attributes = {**nh3.ALLOWED_ATTRIBUTES, "*": {"class", "style", "title"}, "audio": {"controls"}}
    attributes |= {"video": {"controls", "width", "height"}, "source": {"src", "type"}, "progress": {"value", "max"}}
    return nh3.clean(
        page.encode(errors="replace").decode(),
        tags=nh3.ALLOWED_TAGS | {"audio", "video", "source", "progress"},
        attributes=attributes,
        url_schemes={"http", "https", "data"},
        attribute_filter=lambda tag, name, value: None if name == "href" and value[:4].lower() != "http" else value,
    )
