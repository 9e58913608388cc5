"""Terminal escape sequences in what ranks and kernels print."""

import re

_ESCAPE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\))")


def strip_escapes(text: str) -> str:
    """Removes colours, cursor movements and hyperlinks."""
    return _ESCAPE.sub("", text) if "\x1b" in text else text
