"""`k8strain operator`."""

import importlib.util
from pathlib import Path

from sos_k8strain.cell.settings import Layer
from sos_k8strain.frameworks import FRAMEWORKS
from sos_k8strain.model.errors import CellError
from sos_k8strain.operator import definition
from sos_k8strain.session.project import Project


def operate(*, print_crd: bool) -> None:
    if print_crd:
        print(definition.as_yaml(), end="")
        return
    if not importlib.util.find_spec("kopf"):
        raise CellError("The operator needs kopf. Run `pip install 'sos-k8strain[operator]'`.")
    from sos_k8strain.operator.watching import serve

    serve(Project(Path.cwd()).sound_spec(Layer()).supervisor_image or FRAMEWORKS["python"].image)
