"""The folder that cells come from, and the configuration that applies there."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sos_k8strain.backends import BACKENDS, load_backend
from sos_k8strain.cell import configuration
from sos_k8strain.cell.resolution import Catalog, resolve
from sos_k8strain.cell.settings import Layer
from sos_k8strain.frameworks import FRAMEWORKS
from sos_k8strain.model.home import configuration_folder
from sos_k8strain.model.spec import RunSpec

_CATALOG = Catalog(FRAMEWORKS, BACKENDS)


@dataclass(frozen=True)
class Project:
    folder: Path

    def configuration_files(self) -> list[Path]:
        """Those that exist, weakest first."""
        nearby = (folder / "k8strain.toml" for folder in (self.folder, *self.folder.parents))
        candidates = (configuration_folder() / "config.toml", next(filter(os.path.exists, nearby), None))
        return [path for path in candidates if path and os.path.exists(path)]

    def spec(self, header: Layer, problems: list[str]) -> RunSpec:
        """Reads the configuration anew, so that an edit needs no restart. Its mistakes are added to `problems`."""
        layers = list(self._layers())
        problems += (problem for layer in layers for problem in layer.problems)
        return resolve([*layers, header], _CATALOG, problems)

    def _layers(self) -> Iterator[Layer]:
        for path in self.configuration_files():
            try:
                yield configuration.from_file(path.read_bytes(), str(path))
            except OSError as error:
                yield Layer(problems=(f"{path}: {error.strerror}. Make it a readable file, or remove it.",))
        yield configuration.from_environment(os.environ)


def load_configured_backend() -> None:
    """The Kubernetes client takes half a second to import. This contacts nothing; the first cell reports any fault."""
    with contextlib.suppress(Exception):
        load_backend(Project(Path.cwd()).spec(Layer(), []).backend)
