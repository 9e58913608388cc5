"""Frameworks, and the pure step from a spec and its pods to each rank's variables.

The names in `__all__` are public: docs/internals/adding-a-framework.md describes them.
"""

from sos_k8strain.frameworks.framework import Framework, Peer, Seat, Server
from sos_k8strain.frameworks.jax import JAX
from sos_k8strain.frameworks.mars import MARS
from sos_k8strain.frameworks.mpi import MPI
from sos_k8strain.frameworks.mxnet import MXNET
from sos_k8strain.frameworks.preloadable import LIBRARIES, Preloadable
from sos_k8strain.frameworks.python import PYTHON
from sos_k8strain.frameworks.pytorch import PYTORCH
from sos_k8strain.frameworks.registry import Registry
from sos_k8strain.frameworks.tensorflow import TENSORFLOW
from sos_k8strain.frameworks.xgboost import XGBOOST

__all__ = ["Framework", "Peer", "Preloadable", "Seat", "Server"]

_BUILT_IN = (PYTHON, PYTORCH, TENSORFLOW, XGBOOST, JAX, MPI, MXNET, MARS)
FRAMEWORKS = Registry(_BUILT_IN)
PRELOADABLE = {**LIBRARIES, **{name: safe for each in _BUILT_IN for name, safe in each.preloadable.items()}}
