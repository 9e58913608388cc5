"""Which scripts a cell runs, and which files a script may read, as far as their text shows."""

import ast
import contextlib
import itertools
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from sos_k8strain.cell.escapes import launch_line_in, shell_command_in
from sos_k8strain.cell.imports import parse_quietly
from sos_k8strain.runtime.protocol import launch_line
from sos_k8strain.runtime.protocol.launch_line import Command

UNKNOWN = "\0"  # stands in a word for a value that only running the cell would tell
_MOST_COMBINATIONS = 100
_HYDRA_CALLS = ("main", "initialize", "initialize_config_dir")
_HYDRA_TARGET = re.compile(r"""_target_["']?\s*[:=]\s*["']?([A-Za-z_][\w.]*)""")


def launched_by(code: str, strings: Mapping[str, Sequence[str]], home: str) -> list[Command]:
    """A `{name}` may be any text that the code assigns to the name, or that `strings` has for it."""
    if launch_line.MODULE not in code or not (tree := parse_quietly(code)):
        return []
    known = defaultdict(list, {name: list(texts) for name, texts in strings.items()})
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.For):
            value = node.iter if isinstance(node, ast.For) else node.value
            for name in _names_in(node.targets[0] if isinstance(node, ast.Assign) else node.target):
                known[name] += _strings_in(value) if value else []
    lines = filter(None, map(launch_line_in, ast.walk(tree)))
    return [command for line in lines for command in _possible_commands(line, known, home)]


def first_launch(code: str) -> tuple[str, Command] | None:
    """The lines above the first `%launch` that is in no loop or other block, and its words as they are written."""
    tree = parse_quietly(code) if launch_line.MODULE in code else None
    for node in tree.body if tree else ():
        if isinstance(node, ast.Expr) and (line := launch_line_in(node.value)):
            with contextlib.suppress(ValueError):
                return "\n".join(re.split(r"\r\n|\r|\n", code)[: node.lineno - 1]), launch_line.read(line)
    return None


def shell_words_in(code: str) -> list[str]:
    tree = parse_quietly(code) if "_k8strain.shell" in code else None
    commands = filter(None, map(shell_command_in, ast.walk(tree))) if tree else ()
    return [word for command in commands for word in shell_words(command)]


def shell_words(command: str) -> list[str]:
    with contextlib.suppress(ValueError):
        lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        return list(lexer)
    return command.split()


def paths_among(arguments: Sequence[str]) -> Iterator[str]:
    """What could be a path in `a.yaml`, `--config=a.yaml`, `data.files=[a.csv,b.csv]` and argparse's `@arguments`."""
    for argument in arguments:
        value = argument.partition("=")[2] or argument
        parts = (part.strip("[]'\" ").removeprefix("@") for part in value.split(","))
        yield from filter(None, dict.fromkeys([argument, value, *parts]))


def default_arguments_in(source: str) -> list[str]:
    """Those of argparse's and click's options."""
    keywords = (keyword for call in _calls_in(source) for keyword in call.keywords if keyword.arg == "default")
    return [text for keyword in keywords for text in _strings_in(keyword.value)]


def hydra_folders_in(source: str) -> list[str] | None:
    """Where Hydra may look, from the script's folder. None if the script does not use it."""
    if "hydra" not in source:
        return None
    folders: list[str] | None = None
    for call in _calls_in(source):
        named = [each.value for each in call.keywords if each.arg in ("config_path", "config_dir")]
        function = ast.unparse(call.func)
        is_configured = named or any(each.arg in ("config_name", "version_base") for each in call.keywords)
        if function.rpartition(".")[2] in _HYDRA_CALLS and (is_configured or function.startswith("hydra.")):
            parts = [part for value in named or call.args[:1] for part in _strings_in(value)]
            folders = [*(folders or ()), "/".join(parts) or "."]
    return folders


def hydra_targets_in(text: str) -> list[str]:
    """The dotted names that Hydra would import."""
    return _HYDRA_TARGET.findall(text)


def _possible_commands(line: str, known: Mapping[str, Sequence[str]], home: str) -> Iterator[Command]:
    choices: dict[str, Sequence[str]] = {"~": [home]}

    def collect(field: str, _: bool) -> str:
        return choices.setdefault(field, (field[0] == "{" and known.get(field[1:-1])) or [UNKNOWN])[0]

    with contextlib.suppress(ValueError):  # the ranks report it
        launch_line.read(line, collect)
        for values in itertools.islice(itertools.product(*choices.values()), _MOST_COMBINATIONS):
            chosen = dict(zip(choices, values, strict=True))
            yield launch_line.read(line, lambda field, _, chosen=chosen: chosen[field])  # type: ignore[misc]


def _calls_in(source: str) -> list[ast.Call]:
    tree = parse_quietly(source)
    return [node for node in ast.walk(tree) if isinstance(node, ast.Call)] if tree else []


def _names_in(node: ast.AST) -> list[str]:
    return [each.id for each in ast.walk(node) if isinstance(each, ast.Name)]


def _strings_in(node: ast.AST) -> list[str]:
    """In the order of the text. An f-string is one, with UNKNOWN for each of its fields."""
    if isinstance(node, ast.JoinedStr):
        return ["".join(str(each.value) if isinstance(each, ast.Constant) else UNKNOWN for each in node.values)]
    if isinstance(node, ast.Constant):
        return [node.value] if isinstance(node.value, str) else []
    return [text for child in ast.iter_child_nodes(node) for text in _strings_in(child)]
