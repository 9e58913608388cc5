import json
import shutil

import pytest
from support.outside import ROOT, k8strain


@pytest.mark.usually_on("local")
def test_the_same_cell_trains_alike_from_a_folder_s3_and_hdfs(backend, stores, keys, project):
    notebook = ROOT / "notebooks/data/three-stores.ipynb"
    cells = ["".join(cell["source"]) for cell in json.loads(notebook.read_text())["cells"]]
    training = [cell for cell in cells if "%framework" in cell]
    assert training == training[:1] * 3

    done = k8strain("run", shutil.copy(notebook, project))
    assert done.returncode == 0, done.stderr
    assert done.stderr.count(f"2 pytorch ranks on {backend}") == 3
    losses = [float(line.split()[-1]) for line in done.stdout.splitlines() if "Final loss" in line]
    assert losses == losses[:1] * 3
    assert losses[0] < 0.3
    assert "alluxio  100% of" in done.stdout
    assert "\n20 files\n" in done.stdout
