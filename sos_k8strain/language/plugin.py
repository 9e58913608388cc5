"""The class that SoS finds through the `sos_languages` entry point."""

import base64
import os
import pickle
from typing import Any, ClassVar

from sos_k8strain.language import r_source, sos_internals
from sos_k8strain.language.exchange import exchange
from sos_k8strain.model.errors import TransferError
from sos_k8strain.runtime.codec import CodecError, decode, encode

_R_PLACEHOLDER = b'"Untransferrable variable"'  # what sos-r sends for all that it cannot convert, here as encoded
_R_PLACEHOLDER_ADVICE = (
    "it is, or holds, a function, a factor or the like. Unset, names such as data and df are R's own functions. "
    "Run the cell that sets it, or convert it, as with as.character()."
)
_MISSING_ADVICE = (
    "it is not set there, or that kernel cannot send its value. "
    "Run the cell that sets it, or convert it to numbers, strings and lists."
)


class K8sTrain:
    supported_kernels: ClassVar = {sos_internals.LANGUAGE: ["k8strain"]}
    background_color = "#A9C4F5"
    options: ClassVar = {"indentation_aware": True}

    def __init__(self, sos_kernel: Any, kernel_name: str = "k8strain") -> None:
        self._sos = sos_kernel

    @property
    def init_statements(self) -> str:
        if warning := sos_internals.unknown_version():
            self._sos.warn(warning)
        return ""

    async def get_vars(self, names: list[str], as_var: str | None = None) -> None:
        self.send(names, as_var, "SoS")

    def send(self, names: list[str], alias: str | None, origin: str) -> None:
        """Gives SoS's variables to the kernel. Those that fail are unbound there, and named in one TransferError."""
        refusals = [refusal for name in names if (refusal := self._send_one(name, alias or name, origin))]
        if refusals:
            raise TransferError("\n".join(refusals))

    def put_vars(self, items: list[str], to_kernel: str | None = None, as_var: str | None = None) -> object:
        """SoS would swallow an exception, so a failure is a warning, and unbinds the name in the target."""
        arrived: dict[str, Any] = {}
        failed: list[str] = []
        for item in items:
            name = as_var or item
            try:
                value = self._fetch(item)
                arrived[name] = r_source.expression(value) if to_kernel == "R" else value
            except (TransferError, CodecError) as refusal:
                failed.append(name)
                self._sos.warn(f"{item} cannot leave K8sTrain: {str(refusal).rstrip('.')}. {name} is now unset.")
        if to_kernel == "R":
            return r_source.program(arrived, failed)
        if to_kernel == "Python3":
            return _python_program(arrived, failed)
        for name in failed:
            sos_internals.sos_variables().pop(name, None)
        return arrived

    def _send_one(self, name: str, target: str, origin: str) -> str | None:
        if not target.isidentifier():
            return f"{target!r} is not a variable's name. Separate names with spaces, and name an expression with --as."
        variables = sos_internals.sos_variables()
        paths: set[str] = set()
        data = refusal = None
        try:
            data = encode(variables[name], paths=paths)
            if origin != "SoS" and _R_PLACEHOLDER in data:
                data, refusal = None, f"{origin} gave no value for {name}: {_R_PLACEHOLDER_ADVICE}"
        except KeyError:
            if origin == "SoS":
                refusal = f"SoS has no variable {name}. Run the cell that sets it, or add --from with its kernel."
            else:
                refusal = f"{origin} gave no variable {name}: {_MISSING_ADVICE}"
        except CodecError as error:
            refusal = f"{name} cannot travel: {error}."
        sources = {path: os.path.abspath(os.path.expanduser(path)) for path in paths if data}
        reply = self._ask("k8strain_send_request", {"name": target, "paths": sources}, data)
        return refusal or reply["content"]["refusal"]

    def _fetch(self, name: str) -> Any:
        if not name.isidentifier():
            raise TransferError("only a variable's name can be asked for, so assign it to one in a K8sTrain cell")
        reply = self._ask("k8strain_fetch_request", {"name": name})
        if reply["content"]["refusal"]:
            raise TransferError(reply["content"]["refusal"])
        return decode(bytes(reply["buffers"][0]))

    def _ask(self, kind: str, content: dict[str, Any], data: bytes | None = None) -> Any:
        return exchange(self._sos.KM, self._sos.KC, kind, content, data)


def _python_program(values: dict[str, Any], unset: list[str]) -> str:
    """The pickle is our own, made here of decoded data. Nothing from a pod is unpickled."""
    data = base64.b64encode(pickle.dumps(values, protocol=4)).decode()
    lines = [f"globals().pop({name!r}, None)" for name in unset]
    return "\n".join(
        [*lines, f"globals().update(__import__('pickle').loads(__import__('base64').b64decode('{data}')))"]
    )


sos_internals.install_work_rounds()
