import json
import os
import subprocess
import sys

import pytest
from support.examples import only_on

from sos_k8strain.runtime.system.machine import free_port

pytestmark = pytest.mark.slow

SCRIPT = """import json, os, pathlib
pathlib.Path(f"rank-{os.environ['RANK']}.json").write_text(json.dumps(dict(os.environ)))
"""
# These speak of torchrun's own agent.
NOT_OURS = {"TORCHELASTIC_ERROR_FILE", "TORCHELASTIC_SIGNALS_TO_HANDLE"}
DIFFERENT = {"MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_USE_AGENT_STORE", "OMP_NUM_THREADS"}


@only_on("local")
def test_ranks_have_the_variables_that_torchrun_gives(driver, project):
    (project / "show.py").write_text(SCRIPT)
    options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    subprocess.run([sys.executable, "-m", "torch.distributed.run", *options, "show.py"], env=os.environ, check=True)
    driver.run("%framework=pytorch;%nproc=2\nimport os\nvariables = dict(os.environ)")
    for rank, ours in enumerate(driver.take("by_rank.variables")):
        theirs = json.loads((project / f"rank-{rank}.json").read_text())
        added = theirs.keys() - os.environ.keys() - NOT_OURS
        assert {"RANK", "GROUP_RANK"} <= added <= ours.keys()
        assert {name for name in added if ours[name] != theirs[name]} <= DIFFERENT
