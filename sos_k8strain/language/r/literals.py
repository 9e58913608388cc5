"""Text and paths in R source. They are spelled as bytes: \\u escapes depend on R's locale, and limit the length."""

import os
import re
from pathlib import Path

from sos_k8strain.language.r.rds import utf8

_NEEDS_ESCAPE = re.compile(rb"[^ !#-\[\]-~]")


def string(text: str) -> str:
    literal = _quoted(utf8(text))
    return literal if text.isascii() else f'base::`Encoding<-`({literal}, "UTF-8")'


def path(file: Path) -> str:
    """With no encoding declared, so that R gives the system these very bytes in any locale."""
    return _quoted(os.fsencode(file.absolute()))


def _quoted(data: bytes) -> str:
    return '"' + _NEEDS_ESCAPE.sub(lambda match: b"\\x%02x" % match[0][0], data).decode() + '"'
