"""The README and the pages under docs/, parsed."""

import functools
import re
from dataclasses import dataclass

import mistune

from support.outside import ROOT

PAGES = ["README.md", *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/**/*.md"))]


@dataclass(frozen=True)
class Block:
    """A fenced block. Its opening line has a language and then options, as in ```python file=train.py."""

    page: str
    language: str
    options: dict
    code: str


def blocks(page):
    for node in nodes(page, "block_code"):
        language, *options = node.get("attrs", {}).get("info", "").split() or [""]
        yield Block(page, language, dict(option.partition("=")[::2] for option in options), node["raw"])


def anchors(page):
    """Each heading's, by GitHub's rule."""
    return {re.sub(r"[^\w -]", "", text_of(node).lower()).replace(" ", "-") for node in nodes(page, "heading")}


def nodes(page, *kinds):
    return [node for node in _walk(_parsed(page)) if node["type"] in kinds]


def text_of(node):
    return "".join(" " if each["type"] == "softbreak" else each.get("raw", "") for each in _walk([node]))


@functools.cache
def _parsed(page):
    return mistune.create_markdown(renderer=None, plugins=["table"])((ROOT / page).read_text())


def _walk(tree):
    for node in tree:
        yield node
        yield from _walk(node.get("children", ()))
