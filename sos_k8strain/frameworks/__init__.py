"""Frameworks, and the pure step from a spec and its pods to each rank's variables."""

from sos_k8strain.frameworks.framework import Framework
from sos_k8strain.frameworks.preloadable import LIBRARIES
from sos_k8strain.frameworks.python import PYTHON
from sos_k8strain.frameworks.pytorch import PYTORCH

FRAMEWORKS: dict[str, Framework] = {framework.name: framework for framework in (PYTHON, PYTORCH)}
PRELOADABLE = {**LIBRARIES, **{name: safe for each in FRAMEWORKS.values() for name, safe in each.preloadable.items()}}
