"""Advice for the errors that come of running a cell somewhere else than in the notebook's own process."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from sos_k8strain.cell.names import RUN_VALUES
from sos_k8strain.core.errors import CellError
from sos_k8strain.core.spec import RunSpec
from sos_k8strain.frameworks import FRAMEWORKS
from sos_k8strain.runtime.codec.errors import PIP_NAMES
from sos_k8strain.session.run.outcome import Ending

_UNDEFINED = re.compile(r"name '(\w+)' is not defined")
_NO_MODULE = re.compile(r"No module named '(\w+)'")


def for_framework(spec: RunSpec, ending: Ending, *, in_pods: bool) -> str:
    try:
        framework = FRAMEWORKS[spec.framework]
    except (KeyError, CellError):  # another kernel started the run, with a framework that this one lacks
        return ""
    match = _NO_MODULE.match(ending.message) if ending.name == "ModuleNotFoundError" else None
    if match and (packages := framework.packages.get(match[1])):
        if not in_pods:
            return f"The notebook's Python has no {match[1]}. Add %packages={packages} to the run's header."
        return (
            f"The image {spec.image or spec.default_image} has no {match[1]}. Add %packages={packages} to the run's "
            "header, or name an image that has it with %image=."
        )
    return next((advice for pattern, advice in framework.hints.items() if re.search(pattern, ending.message)), "")


@dataclass(frozen=True)
class Hints:
    former_names: Mapping[str, str]  # variables of earlier runs, and the latest run that had each
    refused_inputs: Collection[str]
    unmounted: Collection[str]
    starting_line: str | None
    shares_files: bool

    def advise(self, ending: Ending) -> str:
        if ending.name == "NameError" and (match := _UNDEFINED.match(ending.message)):
            return self._for_name(match[1])
        if ending.name == "ModuleNotFoundError" and (match := _NO_MODULE.match(ending.message)):
            advice = f"If it is a package, add %packages={PIP_NAMES.get(match[1], match[1])} to the run's header."
            return advice if self.shares_files else f"{advice} If it is your own, name its file with %sync=."
        if ending.name == "PermissionError" and "/inputs/" in ending.message:
            return "A Path that came in names a read-only copy. Write in k8strain.output_dir, which is copied back."
        if ending.name == "FileNotFoundError" and not self.shares_files:
            return "A pod has only the files that are sent to it: %get a Path to them, or start a run with %sync=."
        return ""

    def _for_name(self, name: str) -> str:
        if name in self.refused_inputs:
            return f"{name} is unset because its last %get failed."
        if name in self.unmounted:
            return f"{name} has been unmounted. `%data mount {name} URI` gives it a source again."
        if name in self.former_names:
            cause = f"`{self.starting_line}` started a new one" if self.starting_line else "a new one has started"
            return (
                f"{name} was a variable of the earlier run {self.former_names[name]}. Since then {cause}, with "
                "none of its variables. Run the cell that sets it again. Only a cell with no framework or role in "
                "its header continues a run."
            )
        if name in (*RUN_VALUES, "by_rank"):
            return f"{name} is for other kernels: %get it there, with --from K8sTrain."
        return "Add `import k8strain`." if name == "k8strain" else ""
