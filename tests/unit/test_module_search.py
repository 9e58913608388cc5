"""Which files are shipped for a cell's imports, against what Python itself imports."""

import subprocess
import sys

import pytest

from sos_k8strain.session.transfer.import_path import folders_in, inherited_folders
from sos_k8strain.session.transfer.modules import ModuleSearch

FILES = {
    "src/nets.py": "import layers",
    "src/layers.py": "",
    "code/deep/down/far.py": "",
    "../lib/shared.py": "",
    "paths.py": "import os, sys\nHERE = os.path.dirname(__file__)\nsys.path.append(os.path.join(HERE, 's' + 'rc'))",
    ".venv/nets.py": "",
    "env/pyvenv.cfg": "",
    "env/lib/nets.py": "",
    "target/nets-1.0.dist-info/RECORD": "",
    "target/nets.py": "",
    "old/json.py": "",
}
REPORT = "print(*(each.__file__ for each in list(sys.modules.values()) if getattr(each, '__file__', None)), sep='\\n')"


@pytest.fixture(autouse=True)
def _files(project):
    for name, text in FILES.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)


@pytest.mark.parametrize(
    "cells",
    [
        ["folder = os.path.abspath('src')\nsys.path.insert(0, folder)\nimport nets, json"],
        ["folder = 'src'", "sys.path.append(folder)", "import nets"],
        ["sys.path += ['src', '../lib']\nimport nets, shared"],
        ["sys.path = ['src'] + sys.path\nimport nets"],
        ["sys.path[:0] = [os.path.join('code', 'deep', 'down')]\nimport far"],
        ["sys.path.extend(['src', '../lib'])\nimport nets, shared"],
        ["import site\nsite.addsitedir('src')\nimport nets"],
        ["for each in ('src', '../lib'):\n    sys.path.append(each)\nimport nets, shared"],
        ["sys.path += [folder for folder, _, _ in os.walk('code')]\nimport far"],
        ["ROOT = Path.cwd().parent\nsys.path.insert(0, str(ROOT / 'lib'))\nimport shared"],
        ["from sys import path\npath.append(f'{os.getcwd()}/src')\nimport nets"],
        ["import paths\nimport nets"],
        ["sys.path.append(os.path.dirname(os.getcwd()))\nimport lib.shared"],
        ["sys.path.append(os.path.abspath(os.pardir))\nimport lib.shared"],
        ["sys.path.append(os.getcwd() + '/../lib')\nimport shared"],
        ["sys.path.append(str(Path().resolve().parents[0] / 'lib'))\nimport shared"],
        ["top = os.path.dirname(os.path.abspath(''))\nsys.path.append(f'{top}/lib')\nimport shared"],
        ["folders = sys.path\nfolders.append('src')\nimport nets"],
        ["def add(folder): sys.path.append(folder)\nadd('src')\nimport nets"],
        ["os.chdir('src')\nsys.path.append('.')\nimport nets"],
        ["import importlib\nfor name in ['layers']:\n    importlib.import_module(f'src.{name}')"],
        ["import importlib.machinery as m\nm.SourceFileLoader('far', 'code/deep/down/far.py').load_module()"],
    ],
)
def test_exactly_the_modules_that_python_imports_are_found(cells, project):
    search = ModuleSearch()
    search.add_roots([project])
    found = {file for cell in cells for file in search.files_for(cell, project)}
    script = "\n".join(["import os, sys; from pathlib import Path", *cells, REPORT])
    printed = subprocess.check_output([sys.executable, "-S", "-c", script], text=True).splitlines()
    imported = {(project / each).resolve() for each in printed}
    assert found == {file for file in imported if file.is_relative_to(project.parent)} != set()


def test_an_archive_and_a_compiled_module_are_found(project):
    (archive := project / "vendored.zip").touch()
    (compiled := project / "fast.abi3.so").touch()
    search = ModuleSearch()
    search.add_roots([project])
    assert search.files_for("import sys\nsys.path.append('vendored.zip')\nimport fast", project) == [archive, compiled]


def test_code_that_leaves_sys_path_alone_starts_no_search(project):
    assert ModuleSearch().files_for("self.path = folder\npath.append(node)\nimport nets", project) == []


def test_only_the_user_s_own_folders_are_inherited(project, monkeypatch):
    (project.parent / "pyproject.toml").touch()
    monkeypatch.setenv("PYTHONPATH", f"src::{project / 'target'}:/absent")
    monkeypatch.setattr(sys, "path", [*sys.path, str(project.parent / "lib"), str(project)])
    assert inherited_folders(project) == [project / "src", project.parent / "lib"]
    assert folders_in("target:src", project) == [project / "src"]
