"""Finds the `%` and `!` lines in a cell's code, and turns those that run in the pods into Python."""

import ast
import contextlib
import re
import tokenize
from collections.abc import Callable, Sequence

from sos_k8strain.cell.requirements import split_arguments

_SHELL = '__import__("_k8strain.shell").shell'
_ESCAPE = re.compile(r"(!|%\s*(?ai:sh|pip3?|matplotlib)(?=\s|$))\s*(.*)", re.DOTALL)


def is_escape(line: str) -> bool:
    return bool(_ESCAPE.match(line))


def pip_call(arguments: Sequence[str], *, quiet: bool = False) -> str:
    return f"{_SHELL}.pip({list(arguments)!r}{', quiet=True' if quiet else ''})"


def shell_command_in(call: ast.Call) -> str | None:
    """If `translate` made this call of a shell line."""
    is_ours = getattr(call.func, "attr", "") == "run" and "_k8strain.shell" in ast.unparse(call.func)
    return str(getattr(call.args[0], "value", "")) if is_ours and call.args else None


def translate(line: str) -> tuple[str, tuple[str, ...]]:
    """The Python for an escape, and pip's arguments if it is a `%pip`. Raises ValueError with a sentence."""
    match = _ESCAPE.match(line)
    assert match
    name, command = match[1].removeprefix("%").strip().lower(), match[2]
    if name == "matplotlib":
        return "pass", ()  # figures are always shown
    if not command:
        raise ValueError(f"{match[1]} needs a command, as in {'%pip install timm' if 'pip' in name else '%sh ls -l'}.")
    if name in ("!", "sh"):
        return f"{_SHELL}.run({command!r}, check={name == 'sh'})", ()
    try:
        arguments = tuple(split_arguments(command))
    except ValueError as need:
        raise ValueError(f"%pip needs {need}.") from None
    return pip_call(arguments), arguments


def rewrite(lines: list[str], replace: Callable[[int, str], str]) -> None:
    """Replaces each statement that starts with `%` or `!`. `replace` takes its line number and its text.

    The tokenizer says where statements start, because such a line inside a string or brackets is code. It is fed
    line by line, so that it never sees a command's own quotes and brackets.
    """
    index = 0
    at_start = True

    def read_line() -> str:
        nonlocal index, at_start
        if index == len(lines):
            return ""
        text = lines[index].strip()
        if at_start and text.startswith(("%", "!")):
            following = index + 1
            while text.endswith("\\") and following < len(lines):
                text, lines[following] = f"{text[:-1]} {lines[following].strip()}", "\n"
                following += 1
            indent = lines[index][: len(lines[index]) - len(lines[index].lstrip())]
            lines[index] = f"{indent}{replace(index + 1, text)}\n"
        at_start = at_start and text[:1] in ("", "#")
        index += 1
        return lines[index - 1].rstrip("\r\n") + "\n"

    with contextlib.suppress(tokenize.TokenError, SyntaxError, ValueError):
        for token in tokenize.generate_tokens(read_line):
            at_start = at_start or token.type == tokenize.NEWLINE
