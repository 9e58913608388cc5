"""Each framework's example from the docs, run again in warm pods: forked, and as new interpreters."""

import functools
import re

from support import libraries
from support.examples import example

from benchmarks.timing import compared, interleaved, timed

# The set of libraries, and a mark of the example.
EXAMPLES = {
    "PyTorch with FSDP": (None, "fully_shard"),
    "TensorFlow": ("tensorflow", "MultiWorkerMirroredStrategy()"),
    "TensorFlow with a parameter server": ("tensorflow", "ParameterServerStrategy(resolver)"),
    "XGBoost": ("xgboost", "%framework=xgboost"),
    "JAX": ("jax", "%framework=jax"),
    "MPICH": ("mpich", "%framework=mpi"),
    "Open MPI": ("openmpi", "%framework=mpi"),
    "MXNet": ("mxnet", "%framework=mxnet"),
    "Mars": ("mars", "%framework=mars"),
}


def _run(notebook, cell):
    output = notebook.run("K8sTrain", cell).stdout
    assert re.search(r"ranks=[2-9] w=(2\.9153|3\.0000)", output), output


def rerun(setting):
    for name, (needs, mark) in EXAMPLES.items():
        header = setting.header("kubernetes")
        if needs:
            header += f"%image={libraries.image(needs)}\n"
            header += "".join(f"%environ={each}\n" for each in libraries.variables(needs, "kubernetes"))
        # A pool each, because %preload=false ends the fork server.
        with setting.notebook() as forking, setting.notebook() as plain:
            ours = functools.partial(timed, _run, forking, header + example(mark))
            theirs = functools.partial(timed, _run, plain, header + "%preload=false\n" + example(mark))
            forked, anew = interleaved(setting.rounds, ours, theirs, pause=2, warm_up=2)
        yield compared(f"{name}, to the cell's end", forked, "new interpreters in warm pods", anew)
