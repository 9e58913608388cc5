"""`k8strain operator`."""

import importlib.util
from pathlib import Path

from sos_k8strain.cell.settings import Layer
from sos_k8strain.core.errors import CellError
from sos_k8strain.frameworks import FRAMEWORKS
from sos_k8strain.operator import definition
from sos_k8strain.session.base.project import Project


def operate(*, print_crd: bool, port: int | None) -> None:
    if print_crd:
        print(definition.as_yaml(), end="")
        return
    if missing := next((name for name in ("kopf", "prometheus_client") if not importlib.util.find_spec(name)), None):
        raise CellError(f"The operator needs {missing}. Run `pip install 'sos-k8strain[operator]'`.")
    from sos_k8strain.operator.watching import serve

    serve(Project(Path.cwd()).valid_spec(Layer()).supervisor_image or FRAMEWORKS["python"].image, port)
