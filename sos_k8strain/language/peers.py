"""The kernels that values move between. Each sends and receives them in our own encoding.

SoS's own routes are not used: they paste values into source, which is slow, and they drop or damage some.
"""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

from sos_k8strain.core.errors import TransferError
from sos_k8strain.language import bridge
from sos_k8strain.language.exchange import exchange
from sos_k8strain.runtime.codec import CodecError, decode, variables
from sos_k8strain.runtime.codec.variables import EncodedValue


class Peer(Protocol):
    """Methods raise CodecError or TransferError, with text that completes "x cannot be transferred: ..."."""

    def give(self, expression: str) -> EncodedValue: ...

    def take(self, name: str, encoded: EncodedValue) -> None: ...

    def unset(self, name: str) -> None: ...


class Namespace:
    """SoS's own variables."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace

    def give(self, expression: str) -> EncodedValue:
        return variables.pack(_without_sos_types(variables.look_up(self._namespace, expression)), pickles=True)

    def take(self, name: str, encoded: EncodedValue) -> None:
        variables.bind(self._namespace, name, encoded)

    def unset(self, name: str) -> None:
        variables.unbind(self._namespace, name)


class Training:
    """The K8sTrain kernel."""

    def __init__(self, manager: Any, client: Any, show: Any, cell: str) -> None:
        """`cell` is the id of the request that SoS is serving, under which it also runs that cell's code."""
        self._connection = (manager, client)
        self._cell = cell
        self._show = show

    def give(self, expression: str) -> EncodedValue:
        reply = self.ask("fetch", {"expression": expression, "cell": self._cell})
        data = variables.mapped(file) if (file := reply["content"]["file"]) else reply["buffers"][0]
        if file:
            os.unlink(file)
        return EncodedValue(data, reply["content"]["paths"], reply["content"]["pickles"])

    def take(self, name: str, encoded: EncodedValue) -> None:
        self.ask("send", {"name": name, "paths": dict(encoded.paths)}, encoded.data)

    def unset(self, name: str) -> None:
        self.ask("send", {"name": name, "paths": {}})

    def refuse_cell(self) -> None:
        self.ask("refuse", {"cell": self._cell})

    def ask(self, kind: str, content: dict[str, Any], data: bytes | memoryview | None = None) -> Any:
        reply = exchange(*self._connection, f"k8strain_{kind}_request", content, data, self._show)
        if reply["content"]["refusal"]:
            raise TransferError(reply["content"]["refusal"])
        return reply


class Python:
    """A Python3 kernel. It decodes with its own NumPy and pandas, which need not be SoS's."""

    def __init__(self, manager: Any, client: Any) -> None:
        self._connection = (manager, client)

    def give(self, expression: str) -> EncodedValue:
        with _private_folder() as folder:
            result = self._call_bridge(folder, action="give", text=expression)
            return EncodedValue(variables.mapped(str(folder / bridge.VALUE)), result["paths"], pickles=True)

    def take(self, name: str, encoded: EncodedValue) -> None:
        with _private_folder() as folder:
            (folder / bridge.VALUE).write_bytes(encoded.data)
            self._call_bridge(folder, action="take", text=name, paths=dict(encoded.paths), pickles=encoded.pickles)

    def unset(self, name: str) -> None:
        with _private_folder() as folder:
            self._call_bridge(folder, action="unset", text=name)

    def _call_bridge(self, folder: Path, **request: Any) -> Any:
        (folder / bridge.REQUEST).write_text(json.dumps(request))
        _run(*self._connection, f"__import__('runpy').run_path({bridge.__file__!a})['run'](globals(), {str(folder)!a})")
        result = json.loads((folder / bridge.RESULT).read_text())
        if "refusal" in result:
            raise (variables.NotSet if result["unset"] else CodecError)(result["refusal"])
        return result


class R:
    def __init__(self, manager: Any, client: Any) -> None:
        self._connection = (manager, client)

    def give(self, expression: str) -> EncodedValue:
        from sos_k8strain.language.r import reader

        with _private_folder() as folder:
            _run(*self._connection, reader.program(expression, folder))
            return variables.pack(reader.read(folder), pickles=False)

    def take(self, name: str, encoded: EncodedValue) -> None:
        from sos_k8strain.language.r import writer

        value = decode(encoded.data, encoded.paths, pickles=encoded.pickles, tensors_as_arrays=True)
        with _private_folder() as folder:
            _run(*self._connection, writer.program(name, value, folder))

    def unset(self, name: str) -> None:
        from sos_k8strain.language.r import writer

        _run(*self._connection, writer.removal(name))


def _run(manager: Any, client: Any, code: str) -> None:
    request = {"code": code, "silent": True, "store_history": False, "allow_stdin": False, "stop_on_error": False}
    reply = exchange(manager, client, "execute_request", request)["content"]
    if reply["status"] != "ok":
        reason = ": ".join(filter(None, (reply.get("ename"), reply.get("evalue")))) or "it was interrupted"
        raise TransferError(f"the {manager.kernel_name} kernel failed ({reason.strip()[:300]})")


@contextlib.contextmanager
def _private_folder() -> Iterator[Path]:
    try:
        with tempfile.TemporaryDirectory(prefix="k8strain-value-") as folder:
            yield Path(folder)
    except OSError as error:
        raise TransferError(f"it goes through a temporary file, and that failed ({error}). Check TMPDIR") from None


def _without_sos_types(value: Any) -> Any:
    """A pod has no SoS, so its lists of files become plain ones."""
    if type(value).__module__ == "sos.targets" and type(value).__name__ in ("paths", "sos_targets"):
        return [Path(str(each)) for each in value]
    return value
