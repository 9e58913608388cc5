"""Jupyter's requests, passed to a session. No error leaves here: SoS would wait for ever on a dead kernel."""

import importlib.metadata
import signal
import traceback
from pathlib import Path
from typing import Any

from ipykernel.kernelbase import Kernel

from sos_k8strain.display.notebook import NotebookScreen
from sos_k8strain.model.errors import K8sTrainError
from sos_k8strain.model.screen import NoScreen
from sos_k8strain.session.call import Call
from sos_k8strain.session.inputs import Input
from sos_k8strain.session.session import Session

Message = dict[str, Any]


class K8sTrainKernel(Kernel):
    implementation = "k8strain"
    implementation_version = importlib.metadata.version("sos-k8strain")
    banner = "K8sTrain: each cell runs on every rank. %help lists the settings."
    language_info = {  # noqa: RUF012 (the base class declares these)
        "name": "python",
        "mimetype": "text/x-python",
        "file_extension": ".py",
        "codemirror_mode": {"name": "python", "version": 3},
        "pygments_lexer": "ipython3",
    }
    msg_types = [*Kernel.msg_types, "k8strain_send_request", "k8strain_fetch_request"]  # noqa: RUF012

    def __init__(self, **traits: Any) -> None:
        super().__init__(**traits)  # type: ignore[no-untyped-call]
        self._training = Session()
        self._call = Call(NoScreen())
        self._in_cell = False

    def release_unless_busy(self) -> None:
        """For when SoS has gone. A cell that nobody interrupted is left to finish, and its pods to go when idle."""
        if not self._in_cell or self._call.interrupted:
            self._training.close()

    def pre_handler_hook(self) -> None:
        # In this order: on a subshell's thread the first line raises, and the running cell keeps its call.
        self.saved_sigint_handler = signal.signal(signal.SIGINT, self._interrupt)
        self._call = Call(NoScreen())

    async def do_execute(  # type: ignore[override]
        self, code: str, silent: bool, store_history: bool = True, user_expressions: Any = None, allow_stdin: Any = None
    ) -> Message:
        if not silent:
            self._call.screen = NotebookScreen(self._publish)
        reply: Message = {"status": "ok", "payload": [], "user_expressions": {}}
        self._in_cell = True
        try:
            self._training.execute(code, self._call)
        except Exception as raised:
            error = _for_the_user(raised)
            content = {"ename": error.name, "evalue": str(error), "traceback": error.report.split("\n")}
            self._publish("error", content)
            reply = {"status": "error", **content, "exit_code": error.exit_code}
        self._in_cell = False
        return {**reply, "execution_count": self.execution_count}

    async def do_shutdown(self, restart: bool) -> Message:
        self._interrupt()
        self._training.close()
        return {"status": "ok", "restart": restart}

    async def k8strain_send_request(self, stream: Any, ident: Any, request: Message) -> None:
        content = request["content"]
        data = bytes(request["buffers"][0]) if request["buffers"] else None
        paths = {literal: Path(source) for literal, source in content["paths"].items()}
        refusal = None
        try:
            self._training.accept(content["name"], Input(data, paths))
        except Exception as error:
            refusal = str(_for_the_user(error))
        self._answer(stream, ident, request, refusal, [])

    async def k8strain_fetch_request(self, stream: Any, ident: Any, request: Message) -> None:
        refusal, buffers = None, []
        try:
            buffers.append(self._training.value(request["content"]["name"], self._call))
        except Exception as error:
            refusal = str(_for_the_user(error))
        self._answer(stream, ident, request, refusal, buffers)

    def _answer(self, stream: Any, ident: Any, request: Message, refusal: str | None, buffers: list[bytes]) -> None:
        kind = request["header"]["msg_type"].replace("_request", "_reply")
        assert self.session is not None
        self.session.send(stream, kind, {"refusal": refusal}, request, ident, list(buffers))

    def _interrupt(self, *_: object) -> None:
        self._call.interrupted = True

    def _publish(self, kind: str, content: Message) -> None:
        self.send_response(self.iopub_socket, kind, content)  # type: ignore[no-untyped-call]


def _for_the_user(error: Exception) -> K8sTrainError:
    if isinstance(error, K8sTrainError):
        return error
    trace = "".join(traceback.format_exception(error)).rstrip()
    return K8sTrainError(f"A fault in sos-k8strain itself; please report it. %release starts afresh.\n{trace}")
