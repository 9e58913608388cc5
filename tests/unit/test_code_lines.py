"""Requirements, shell lines and completion."""

import pytest
from support.specs import spec_of

from sos_k8strain.cell.completion import complete
from sos_k8strain.cell.parser import parse_cell
from sos_k8strain.cell.requirements import local_paths


@pytest.mark.parametrize(
    ("typed", "arguments"),
    [
        ("timm", ["timm"]),
        ("timm, numpy>=1,<2  # why", ["timm", "numpy>=1,<2"]),
        ("numpy >= 1.2, < 2 timm == 0.9", ["numpy>=1.2,<2", "timm==0.9"]),
        ("jax[cpu, k8s],timm", ["jax[cpu,k8s]", "timm"]),
        ("\"numpy>=2\" 'timm'", ["numpy>=2", "timm"]),
        ("-r requirements.txt;%worker=2", ["-r", "requirements.txt"]),
        ("a\n%packages=b --pre", ["a", "b", "--pre"]),
        ("\"tomli; python_version < '3.11'\"", ["tomli; python_version < '3.11'"]),
        ("x @ git+https://example.test/x@v1#subdirectory=y", ["x@git+https://example.test/x@v1#subdirectory=y"]),
    ],
)
def test_packages_are_read_as_meant(typed, arguments):
    assert list(spec_of(f"%packages={typed}").packages) == arguments


def test_only_what_pip_takes_for_a_path_is_one():
    arguments = ["torch", "-rreq.txt", "-e", ".[dev]", "--find-links=wheels", "a.whl", "-i", "https://example.test/s"]
    assert list(local_paths(arguments)) == [("req.txt", True), (".", False), ("wheels", False), ("a.whl", False)]


def test_escapes_become_python_on_the_same_lines():
    cell = parse_cell(
        "%pip install 'a b' c>1 # why\n%worker=2\n'''\n!text\n'''\nx = (1\n% 2)\n!echo it's (\r\n%matplotlib inline\ny"
    )
    assert (cell.refusal([]), cell.starts_run, cell.pip_lines) == (None, True, (("install", "a b", "c>1"),))
    lines = cell.code.splitlines()
    assert lines[1:7] == ["", "'''", "!text", "'''", "x = (1", "% 2)"]
    assert lines[7].endswith('.run("echo it\'s (", check=False)')
    assert lines[8:] == ["pass", "y"]


@pytest.mark.parametrize(
    ("before", "matches", "length"),
    [
        ("%cleanp", ["%cleanPolicy="], 7),
        ("%worker=2;%me", ["%memory="], 3),
        ("%cleanPolicy=", ["all", "none", "running"], 0),
        ("%backend = k", ["kubernetes"], 1),
        ("%paths=a, mo", ["model"], 2),
        ("%help fe", ["fetch"], 2),
        ("%get run_m", ["run_metrics"], 5),
        ("%worker=2\nx = mod", ["model"], 3),
        ("model.", ["eval"], 0),
        ("model._", ["_hidden"], 1),
        ("f().mo", [], 0),
        ("x = ", [], 0),
    ],
)
def test_completion(before, matches, length):
    found = complete(before, ["model"], {"backend": ["local", "kubernetes"]}, lambda _: ["eval", "_hidden"])
    assert found == (matches, length)
