"""Points pip at the files that were shipped for it. In a pod they lie below the workspace."""

from __future__ import annotations

import codecs
import os
import re
from urllib.parse import quote, unquote

from ..system.trees import replace_text

_COPY_PREFIX = ".k8strain-"
_ABSOLUTE = re.compile(r"(?m)(?P<before>^|\s|=|^-[rcef]|file://localhost|file://|file:)(?P<path>/(?!/)[^\s;#\[]+)")
_WITH_SPACES = re.compile(r"""(?m)(?P<before>^[ \t]*|["'])(?P<path>/[^\s;#\["']+(?: [^\s;#\["'\\-][^\s;#\["']*)+)""")
_INCLUDE = re.compile(
    r"(?m)^([ \t]*(?:-[rc]|--requirement|--constraint)[ \t=]*[\"']?)([^\s#][^#\r\n]*?)(?=[\"']?\s*(?:#|$))"
)
_FILE_OPTIONS = ("-r", "--requirement", "-c", "--constraint")


def for_this_pod(arguments: list[str], workspace: str) -> list[str]:
    words = []
    for before, word in zip(["", *arguments], arguments):
        word = workspace + word if _is_shipped(word.partition("[")[0], workspace) else _moved(word, workspace)
        if before in _FILE_OPTIONS:
            words.append(_requirements(word, "", workspace, frozenset()))
        else:
            words.append(_with_includes(word, "", workspace, frozenset()))
    return words


def read_requirements(path: str) -> str:
    """PowerShell saves the output of `pip freeze` as UTF-16, which pip reads."""
    with open(path, "rb") as file:
        is_wide = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    with open(path, encoding="utf-16" if is_wide else "utf-8-sig", errors="replace") as file:
        return file.read()


def as_the_user_wrote(text: str, workspace: str) -> str:
    return text.replace(workspace, "").replace(_COPY_PREFIX, "")


def _is_shipped(path: str, workspace: str) -> bool:
    return path.startswith("/") and os.path.exists(workspace + path)


def _moved(text: str, workspace: str) -> str:
    def move(match: re.Match[str]) -> str:
        before, path = match["before"], match["path"]
        is_url = before.startswith("file:")
        if not _is_shipped(unquote(path) if is_url else path, workspace):
            return match[0]
        return before + (quote(workspace) if is_url else workspace) + path

    return _ABSOLUTE.sub(move, _WITH_SPACES.sub(move, text))


def _with_includes(text: str, folder: str, workspace: str, above: frozenset[str]) -> str:
    return _INCLUDE.sub(lambda match: match[1] + _requirements(match[2], folder, workspace, above), text)


def _requirements(name: str, folder: str, workspace: str, above: frozenset[str]) -> str:
    """The name of a file that means here what that one means on the notebook's machine.

    A copy lies beside the original, so that its relative paths still hold.
    """
    path = os.path.abspath(os.path.join(folder, name))
    if path in above or not path.startswith(workspace + "/") or not os.path.isfile(path):
        return name
    text = read_requirements(path)
    moved = _with_includes(_moved(text, workspace), os.path.dirname(path), workspace, above | {path})
    if moved == text:
        return name
    copy = os.path.join(os.path.dirname(name), _COPY_PREFIX + os.path.basename(name))
    replace_text(os.path.abspath(os.path.join(folder, copy)), moved)
    return copy
