"""Finds the scripts that a cell runs, and the small files that go with them."""

import contextlib
import glob
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from sos_k8strain.cell import scripts
from sos_k8strain.cell.scripts import UNKNOWN
from sos_k8strain.core import phrases
from sos_k8strain.core.errors import CellError
from sos_k8strain.runtime.protocol.launch_line import Command
from sos_k8strain.runtime.storage.exports import walk
from sos_k8strain.session.transfer.modules import resolve

SMALL = 16 << 20  # for each file or folder that an argument names
MOST_FILES = 1000
_MOST_FOLDERS = 500  # that are searched for Hydra's files
_BY_SUFFIX = re.compile(r"[\w-]*\*[\w*-]*(\.\w+)+")
_HYDRA_FOLDER_OPTIONS = ("--config-path", "-cp")  # from the script's folder


def files_run_by(command: Command, roots: Sequence[Path], cwd: Path) -> list[Path]:
    """A module's packages, and then the script. None if this machine lacks it: it may be installed, or made later."""
    if not command.is_module:
        return [path] if os.path.isfile(path := _from(cwd, os.path.expanduser(command.target))) else []
    found = (list(resolve(f"{command.target}.__main__", [root], cwd)) for root in (cwd, *roots))
    names = command.target.rpartition(".")[2], "__main__"
    return next((files for files in found if files and files[-1].stem in names), [])


def refuse_missing_script(code: str, cwd: Path) -> None:
    """If nothing above its line could make it. One in a folder that is not here may be a clone that the pods hold."""
    before, command = scripts.first_launch(code) or ("", None)
    if not command or command.is_module or "(" in before or re.search(r"^[/~]|[{$*]", command.target):
        return
    if not os.path.isfile(path := _from(cwd, command.target)) and os.path.isdir(path.parent):
        guess = phrases.nearest(path.name, map(os.path.basename, glob.glob("*.py", root_dir=path.parent)))
        advice = f"Did you mean {guess}?" if guess else "Give its path from that folder, or -m and a module's name."
        raise CellError(f"%launch: there is no script {phrases.excerpt(command.target)} in {cwd}. {advice}")


def scripts_in_shell_lines(code: str, cwd: Path) -> list[Path]:
    names = (word for word in scripts.shell_words_in(code) if word.endswith((".py", ".sh")) and word[0] != "/")
    return [path for name in names if os.path.isfile(path := _from(cwd, name))]


def text_of(path: Path) -> str:
    """Empty for all but a readable file of up to 1 MiB."""
    with contextlib.suppress(OSError):
        if os.path.isfile(path) and os.path.getsize(path) <= 1 << 20:
            return path.read_bytes().decode("utf-8-sig", errors="replace")
    return ""


def named_by(arguments: Sequence[str], source: str, cwd: Path) -> list[Path]:
    """What the arguments name, and the files that the script's own defaults do."""
    defaults = (_from(cwd, each) for each in scripts.default_arguments_in(source) if not os.path.isabs(each))
    found = [path for name in scripts.paths_among(arguments) for path in _existing(name, cwd)]
    return list(dict.fromkeys([*found, *filter(os.path.isfile, defaults)]))


def folders_to_write_in(arguments: Sequence[str], cwd: Path) -> list[Path]:
    """An empty one that an argument names, or that of a file which is yet to be made. A script may not create these."""
    names = (name for name in scripts.paths_among(arguments) if not os.path.isabs(name))
    paths = (_from(cwd, name if UNKNOWN not in name else os.path.join(os.path.dirname(name), "new")) for name in names)
    folders = (path if os.path.exists(path) else path.parent for path in paths if not _has_content(path))
    return [each for each in dict.fromkeys(folders) if not cwd.is_relative_to(each) and os.path.isdir(each)]


def is_small(path: Path) -> bool:
    size = 0
    with contextlib.suppress(OSError):
        for count, entry in enumerate(walk(str(path), "", dotfiles=False)):
            if (size := size + (entry.size or 0)) > SMALL or count > MOST_FILES:
                return False
        return os.access(path, os.R_OK)
    return False


def hydra_files(arguments: Sequence[str], source: str, folder: Path, cwd: Path) -> list[Path]:
    """`folder` is the script's. Where its text does not tell Hydra's folder, all of the YAML below that one goes."""
    if (named := scripts.hydra_folders_in(source)) is None:
        return []
    words = [part for argument in arguments for part in argument.split("=", 1)]
    named += [value for option, value in itertools.pairwise(words) if option in _HYDRA_FOLDER_OPTIONS]
    places = [place for name in named for base in (folder, cwd) if os.path.isdir(place := _from(base, name))]
    return [file for place in dict.fromkeys(places or [folder]) for file in _yaml_below(place)]


def _existing(name: str, cwd: Path) -> Iterator[Path]:
    """Of `conf/{size}.yaml`, all that it could mean. A folder beyond the notebook's that starts with / is the pod's."""
    names, pattern = [name], name.replace(UNKNOWN, "*")
    if "*" in pattern:  # a bare `{name}` or a regular expression must not bring the whole folder
        is_narrow = os.path.dirname(pattern.partition("*")[0]).strip("./") or _BY_SUFFIX.fullmatch(name)
        names = list(itertools.islice(glob.iglob(pattern, root_dir=cwd), MOST_FILES + 1)) if is_narrow else []
        names = names if len(names) <= MOST_FILES else [os.path.dirname(pattern.partition("*")[0])]
    for each in sorted(names):
        path = _from(cwd, each)
        is_ours = path.is_relative_to(cwd) or not os.path.isabs(each)
        is_a_file = os.path.isfile(path) and path.parts[1] not in ("proc", "sys")
        if is_a_file or (is_ours and os.path.isdir(path) and not Path.home().resolve().is_relative_to(path.resolve())):
            yield path


def _has_content(path: Path) -> bool:
    with contextlib.suppress(OSError, ValueError):
        return path.is_file() or any(name[0] != "." for name in os.listdir(path))
    return False


def _yaml_below(top: Path) -> Iterator[Path]:
    for folder, folders, files in itertools.islice(os.walk(top, followlinks=True), _MOST_FOLDERS):
        is_environment = "pyvenv.cfg" in files or "conda-meta" in folders
        folders[:] = sorted(name for name in folders if name[0] != "." and not is_environment)
        # A package's folder is found through its __init__.py.
        wanted = (Path(folder, name) for name in sorted(files) if name.endswith((".yaml", ".yml", "__init__.py")))
        yield from (path for path in wanted if os.path.isfile(path) and is_small(path))


def _from(folder: Path, name: str) -> Path:
    return Path(os.path.normpath(folder / name))
