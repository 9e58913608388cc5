"""`k8strain install`: registers both kernels, for the interpreter that runs the command."""

import importlib.resources
import json
import os
import sys
import tempfile
from pathlib import Path

from jupyter_client.kernelspec import KernelSpecManager

from sos_k8strain.core.errors import K8sTrainError

KERNELS = {
    "k8strain": ("sos_k8strain.kernel", "K8sTrain", "python"),
    "sos": ("sos_notebook.kernel", "SoS", "sos"),
}


def kernelspec(name: str, python: str) -> dict[str, object]:
    module, display_name, language = KERNELS[name]
    return {
        "argv": [python, "-m", module, "-f", "{connection_file}"],
        "display_name": display_name,
        "language": language,
    }


def install(*, user: bool, prefix: Path | None) -> None:
    user = user or (prefix is None and not os.access(sys.prefix, os.W_OK))
    destination = None if user else str((prefix or Path(sys.prefix)).expanduser().absolute())
    for name in KERNELS:
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            folder.chmod(0o755)  # the copy keeps this mode, and other users must be able to read it
            (folder / "kernel.json").write_text(json.dumps(kernelspec(name, sys.executable), indent=2))
            if name == "sos":
                logo = importlib.resources.files("sos_notebook") / "logo-64x64.png"
                (folder / logo.name).write_bytes(logo.read_bytes())
            try:
                installed = KernelSpecManager().install_kernel_spec(temporary, name, user=user, prefix=destination)
            except OSError as error:
                raise K8sTrainError(f"Cannot register the {name} kernel: {error}. Try --user.") from None
        print(f"Registered the {name} kernel in {installed}")
