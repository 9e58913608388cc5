"""Finds the `%` and `!` lines in a cell's code, and turns those that run in the pods into Python."""

import ast
import contextlib
import re
import tokenize
from collections.abc import Callable, Sequence

from sos_k8strain.cell.requirements import split_arguments
from sos_k8strain.core import phrases
from sos_k8strain.runtime.protocol import launch_line

_SHELL = '__import__("_k8strain.shell").shell'
_ESCAPE = re.compile(r"(!|%\s*(?ai:sh|pip3?|matplotlib)(?=\s|$)|%\s*(?ai:launch)(?=[\s=]|$))\s*(.*)", re.DOTALL)
_PROGRAMS = re.compile(r"(python[\d.]*|torchrun|accelerate|deepspeed|torch\.distributed\.(run|launch))")


def is_escape(line: str) -> bool:
    return bool(_ESCAPE.match(line))


def pip_call(arguments: Sequence[str], *, quiet: bool = False) -> str:
    return f"{_SHELL}.pip({list(arguments)!r}{', quiet=True' if quiet else ''})"


def shell_command_in(node: ast.AST) -> str | None:
    """If `translate` made this node of a shell line."""
    return _line_for("_k8strain.shell", node)


def launch_line_in(node: ast.AST) -> str | None:
    """The same, for `%launch`."""
    return _line_for(launch_line.MODULE, node)


def _line_for(module: str, node: ast.AST) -> str | None:
    match node:
        case ast.Call(ast.Attribute(owner, "run"), [ast.Constant(str(line)), *_]) if module in ast.unparse(owner):
            return line
    return None


def translate(line: str) -> tuple[str, tuple[str, ...]]:
    """The Python for an escape, and pip's arguments if it is a `%pip`. Raises ValueError with a sentence."""
    match = _ESCAPE.match(line)
    assert match
    name, command = match[1].removeprefix("%").strip().lower(), match[2]
    if name == "matplotlib":
        return "pass", ()  # figures are always shown
    if name == "launch":
        return _launch_call(command.removeprefix("=").strip()), ()
    if not command:
        raise ValueError(f"{match[1]} needs a command, as in {'%pip install timm' if 'pip' in name else '%sh ls -l'}.")
    if name in ("!", "sh"):
        return f"{_SHELL}.run({command!r}, check={name == 'sh'})", ()
    try:
        arguments = tuple(split_arguments(command))
    except ValueError as need:
        raise ValueError(f"%pip needs {need}.") from None
    return pip_call(arguments), arguments


def _launch_call(line: str) -> str:
    target, is_module, _ = launch_line.read(line)
    shown = phrases.excerpt(target)
    if _PROGRAMS.fullmatch(target) or target.startswith("-"):
        raise ValueError(
            f"%launch takes the place of the launcher and its options, so leave out {shown}. "
            "Write `%launch SCRIPT ARGUMENTS`, and set the number of ranks with %worker and %nproc."
        )
    if re.match(r"\w+=", target):
        raise ValueError("%launch takes no variables. Put each in the header, as %environ=NAME=VALUE.")
    if is_module and not re.fullmatch(r"[\w.{}$-]+(?<!\.py)", target):
        raise ValueError(f"-m needs a module's name, such as package.train, not {shown!r}. For a file, leave out -m.")
    if not is_module and target.endswith((".sh", ".ipynb")):
        raise ValueError(f"%launch runs a Python script, and {shown} is none. %sh runs any command, once in each pod.")
    return launch_line.as_code(line)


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
