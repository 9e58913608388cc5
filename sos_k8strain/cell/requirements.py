"""pip's arguments, as people type them in `%packages=` and `%pip`."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from urllib.parse import unquote

_SPACED_OPERATOR = re.compile(r"\s*(===|[=!~<>]=|[<>])\s*(?=\d)")
# Between two names, not within numpy>=1,<2 or jax[cpu,k8s].
_SEPARATING_COMMA = re.compile(r",(?!\s*[=!~<>])(?![^\[\]]*\])")
_NEEDS_QUOTES = "pip's requirements, such as timm numpy>=2 or -r requirements.txt, with every quote closed"
_FILE_OPTIONS = ("-r", "--requirement", "-c", "--constraint")
_PATH_OPTIONS = ("-e", "--editable", "-f", "--find-links")
_FILE_URL = re.compile(r"(?:^|@\s*)(?:git\+)?file:(?://(?:localhost)?)?([^\s;#\[]+)")
_ARCHIVES = (".whl", ".tar.gz", ".zip")


def split_arguments(text: str) -> list[str]:
    """Raises ValueError saying what it needs. No shell is involved, so `>` is part of a requirement."""
    lexer = shlex.shlex(re.sub(r"(^|\s)#.*", "", text), posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        words = list(lexer)
    except ValueError:
        raise ValueError(_NEEDS_QUOTES) from None
    # `--user` is dropped: pip already installs where no root is needed.
    return [os.path.expanduser(word) for word in words if word != "--user"]


def packages(text: str) -> dict[tuple[str, ...], None]:
    if re.search(r";\s*(python|sys|platform|os|implementation)_", text):
        return {(text,): None}  # one requirement with a marker, which had to be quoted
    text = re.sub(r"\s*,\s*(?=[=!~<>])", ",", _SPACED_OPERATOR.sub(r"\1", text))
    text = re.sub(r"\[[^\[\]]*\]", lambda extras: extras[0].replace(" ", ""), text).replace(" @ ", "@")
    if not (words := split_arguments(_SEPARATING_COMMA.sub(" ", text))):
        raise ValueError(_NEEDS_QUOTES)
    return {tuple(words): None}


def local_paths(arguments: Sequence[str]) -> Iterator[tuple[str, bool]]:
    """Each argument that may name something on this machine, and whether it is a list of further arguments."""
    option = ""
    for argument in arguments:
        if argument.startswith("--") and "=" in argument:
            option, _, argument = argument.partition("=")
        elif argument[:2] in ("-r", "-c", "-e", "-f") and argument[2:]:
            option, argument = argument[:2], argument[2:]
        looks_local = "/" in argument or argument.startswith(".") or argument.endswith(_ARCHIVES)
        is_path = option in (*_FILE_OPTIONS, *_PATH_OPTIONS) or (looks_local and not argument.startswith("-"))
        if url := _FILE_URL.search(argument):
            yield unquote(url[1]), option in _FILE_OPTIONS
        elif is_path and "://" not in argument:
            yield re.split(r"[\[;]|#egg=", argument)[0].rstrip(), option in _FILE_OPTIONS
        option = argument
