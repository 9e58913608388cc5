"""Templates into responses, and the links between them."""

from typing import Any
from urllib.parse import urlencode

import flask
from werkzeug import Response


def page(template: str, status: int = 200, /, **values: Any) -> Response:
    text = flask.render_template(f"{template}.html", link=link, **values)
    return Response(text.encode(errors="replace"), status, mimetype="text/html")  # stored text may have surrogates


def link(route: str, /, **query: object) -> str:
    text = urlencode({name: value for name, value in query.items() if value not in (None, "")}, errors="replace")
    return f"./{route}?{text}" if text else f"./{route}"


def go_to(route: str, /, **query: object) -> Response:
    return flask.redirect(link(route, **query), 303)
