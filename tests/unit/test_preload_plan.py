"""Which imports of a starting cell may be done ahead of it."""

import pytest
from support.specs import spec_of

from sos_k8strain.session.run.preloading import plan_preload
from sos_k8strain.session.transfer.modules import ModuleSearch


@pytest.fixture
def preload(project):
    def plan(code, header=""):
        search = ModuleSearch()
        search.add_roots([project])
        return plan_preload(spec_of(header), code, search.roots, search.files_for(code, project), installs=False)

    return plan


@pytest.mark.parametrize(
    ("code", "statements"),
    [
        ("import os, torch as t, k8strain\nfrom torch import nn as n", ["import torch", "from torch import nn"]),
        ("import time\nt = time.time()\nlr = float(1)\ndef f(): g()\nclass A: pass\nimport numpy", ["import numpy"]),
        (
            "import os\nos.environ['A'] = '1'\nimport numpy\nos.environ['B'] = '2'",
            ["os.environ['A'] = '1'", "import numpy"],
        ),
        ("import sys\nsys.path.insert(0, 'src')\nimport numpy", ["import numpy"]),
        ("import sys\nsys.argv[1:] = [str(folder)]\nimport numpy", ["import numpy"]),
        ("sys.argv = prepare()\nimport numpy", []),
        ("import numpy\nimport unknown\nimport torch", ["import numpy"]),
        ("os.environ['A'] = str(n)\nimport torch", []),
        ("os.environ.update(A='1')\nimport torch", []),
        ("del os.environ['A']\nimport torch", []),
        ("load_dotenv()\nimport torch", []),
        ("sys.path.insert(0, folder)\nimport torch", []),
        ("sys.path += ['x']\nimport torch", []),
        ("sys.modules['triton'] = None\nimport torch", []),
        ("def f(x=g()): pass\nimport torch", []),
        ("if wanted:\n    import torch\nimport numpy", []),
    ],
)
def test_only_what_nothing_can_have_influenced(preload, code, statements):
    assert preload(code).plan.statements == statements


def test_the_user_s_modules_are_read_and_never_preloaded(preload, project):
    (project / "quiet.py").write_text("import numpy\nif __name__ == '__main__': main()")
    (project / "loud.py").write_text("import yaml\nimport os\nos.environ['TORCH_X'] = value()\nimport torch")
    (project / "pandas.py").write_text("")
    found = preload("import quiet, pandas\nimport loud\nimport scipy")
    assert found.plan.statements == ["import numpy", "import yaml"]
    assert found.plan.mentioned == ["TORCH_X"]
    assert "scipy must be imported above line 2" in found.advice


def test_it_can_be_turned_off(preload):
    assert preload("import torch", "%preload=false").plan is None
