"""Where benchmarks run: a home and a project of their own, and a namespace on the test cluster."""

import contextlib
import functools
import os
import tempfile
from pathlib import Path

from support import cluster as clusters
from support.notebook import Notebook


class Setting:
    def __init__(self, rounds, mnist):
        self.rounds = rounds
        self.mnist = mnist
        self._stack = contextlib.ExitStack()
        self.folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="k8strain-benchmarks-")))
        for name in list(os.environ):
            if name.startswith(("K8STRAIN_", "JUPYTER_", "XDG_", "OMP_", "AWS_")) or name == "KUBECONFIG":
                del os.environ[name]
        for name in ("home", "project"):
            (self.folder / name).mkdir()
        os.environ.update(HOME=str(self.folder / "home"), KUBECONFIG=str(self.folder / "kubeconfig"))
        os.chdir(self.folder / "project")

    @functools.cached_property
    def namespace(self):
        """The cluster starts when it is first needed."""
        cluster = self._stack.enter_context(clusters.own())
        return self._stack.enter_context(cluster.namespace(self.folder / "kubeconfig"))

    def header(self, backend):
        return (
            "%backend=local\n" if backend == "local" else f"%backend=kubernetes;%image={self.namespace.cluster.image}\n"
        )

    def notebook(self, kernel="sos"):
        return contextlib.closing(Notebook(kernel))

    def close(self):
        self._stack.close()
