"""All that depends on SoS's internals. tests/notebook/test_sos_faults.py shows each fault without its workaround."""

import contextlib
import importlib.metadata
import runpy
import sys
import time
import weakref
from collections.abc import Iterator
from typing import Any

from sos_k8strain.core.errors import TransferError
from sos_k8strain.language import magic_lines, transfers
from sos_k8strain.language.exchange import exchange
from sos_k8strain.language.peers import Namespace, Peer, Python, R, Training

LANGUAGE = "K8sTrain"
KNOWN_SERIES = "0.24."
_POLL_SECONDS = 0.2
_PEER_LANGUAGES = {"SoS", "Python3", "R", LANGUAGE}


def unknown_version() -> str | None:
    version = importlib.metadata.version("sos-notebook")
    if version.startswith(KNOWN_SERIES):
        return None
    return (
        f"K8sTrain's workarounds are for sos-notebook {KNOWN_SERIES}x, and are off under {version}: "
        f"a first cell may lose its output, and a failed %get only warns. Install 'sos-notebook=={KNOWN_SERIES}*'."
    )


def sos_variables() -> dict[str, Any]:
    from sos.utils import env

    variables: dict[str, Any] = env.sos_dict.dict()
    return variables


def as_f_string(text: str, sigil: str) -> str:
    from sos.parser import replace_sigil
    from sos.utils import as_fstring

    return str(as_fstring(replace_sigil(text, sigil)))


def training_peer(kernel: Any, name: str) -> Training:
    def show(message: Any) -> None:
        kernel.send_response(kernel.iopub_socket, message["msg_type"], message["content"])

    manager, client = kernel.kernels[name]
    return Training(manager, client, show, kernel.get_parent()["header"]["msg_id"])


def launch_on_loopback() -> None:
    """SoS opens its controller's ports to the local network, for remote workers that a headless notebook lacks."""
    import sos.utils

    sos.utils.get_localhost_ip = lambda: "127.0.0.1"
    runpy.run_module("sos_notebook.kernel", run_name="__main__", alter_sys=True)


def install_workarounds() -> None:
    """Does nothing outside a SoS kernel. SoS imports its languages before it starts any subkernel."""
    from ipykernel.kernelbase import Kernel

    kernel = Kernel.instance() if Kernel.initialized() else None
    if getattr(kernel, "implementation", None) == "SOS" and not unknown_version():
        _drain_stale_replies(kernel)
        _move_values_ourselves(kernel)
        _adjust_magic_lines(kernel)
        _wait_without_polling(kernel)


def _drain_stale_replies(kernel: Any) -> None:
    """A slow subkernel answers several start-up probes, and SoS takes the late answers for its cells' own.

    The cells then end before they have run, and their output is lost. R is often that slow.
    A completion leaves such answers behind too.
    """
    run_cell = kernel.run_cell
    drained: weakref.WeakSet[Any] = weakref.WeakSet()

    async def run_cell_after_draining(*arguments: Any, **options: Any) -> Any:
        has_leftovers = _find(kernel, kernel.kernel)[1] == LANGUAGE and kernel.KC.iopub_channel.msg_ready()
        if (kernel.KC not in drained or has_leftovers) and kernel.KM.is_alive():
            drained.add(kernel.KC)
            exchange(kernel.KM, kernel.KC, "kernel_info_request", {})
        return await run_cell(*arguments, **options)

    kernel.run_cell = run_cell_after_draining


def _wait_without_polling(kernel: Any) -> None:
    """While a cell runs, SoS looks for messages a thousand times a second, on cores that local ranks need."""
    import zmq

    class Clock:
        def __getattr__(self, name: str) -> Any:
            return getattr(time, name)

        def sleep(self, seconds: float) -> None:
            awaits_a_reply = sys._getframe(1).f_locals.get("shell_ended") is False
            if awaits_a_reply and _find(kernel, kernel.kernel)[1] == LANGUAGE:
                zmq.select([kernel.KC.iopub_channel.socket, kernel.KC.shell_channel.socket], [], [], _POLL_SECONDS)
            else:
                time.sleep(seconds)

    type(kernel).run_cell.__globals__["time"] = Clock()  # its module runs as __main__


def _move_values_ourselves(kernel: Any) -> None:
    """Takes over `%get`, `%put` and `%with`, where K8sTrain is at one end.

    SoS asks a subkernel twice, the second time for the alias, and fills gaps with its own variables. And when a
    transfer fails it only warns, so a cell would train on an old value or on none.
    """
    get_vars_from, put_vars_to, switch_kernel = kernel.get_vars_from, kernel.put_vars_to, kernel.switch_kernel

    async def peer(name: str, language: str) -> Peer:
        if language == "SoS":
            return Namespace(sos_variables())
        here = kernel.kernel
        await switch_kernel(name)  # starts it, if need be
        await switch_kernel(here)
        if language == LANGUAGE:
            return training_peer(kernel, name)
        return (Python if language == "Python3" else R)(*kernel.kernels[name])

    async def through_sos(items: list[str], alias: str | None, source: str, target: str, inward: bool) -> list[str]:
        """For the languages that we have no peer for. SoS's own variables of those names are out of the way."""
        names = [alias] if alias else [item.replace(".", "_") for item in items]
        here, sos = kernel.kernel, Namespace(sos_variables())
        with _set_aside(names):
            try:
                await switch_kernel(source)
                if inward:
                    for item in items:  # one by one, because a language gives up on all of them when one fails
                        await put_vars_to([item], None, True, alias)
                    return transfers.bring_in(names, None, sos, source, await peer(target, LANGUAGE))
                training = training_peer(kernel, source)
                pairs = zip(items, names, strict=True)
                refusals = []
                for item, name in pairs:
                    refusals += transfers.send_out([item], name, training, sos, "SoS", f"unchanged in {target}")
                await switch_kernel(target)
                await get_vars_from([name for name in names if name in sos_variables()])
                return refusals
            finally:
                await switch_kernel(here)

    async def move(items: list[str], alias: str | None, source: str | None, target: str | None) -> bool:
        """Returns whether the transfer was ours to do."""
        (source, source_language), (target, target_language) = _find(kernel, source), _find(kernel, target)
        if not items or LANGUAGE not in (source_language, target_language) or source == target:
            return False
        if alias and len(items) > 1:
            raise TransferError("--as takes one variable. Write a line for each.")
        inward = target_language == LANGUAGE
        if not {source_language, target_language} <= _PEER_LANGUAGES:
            refusals = await through_sos(items, alias, source, target, inward)
        else:
            sender, receiver = await peer(source, source_language), await peer(target, target_language)
            if inward:
                refusals = transfers.bring_in(items, alias, sender, source, receiver)
            else:
                refusals = transfers.send_out(items, alias, sender, receiver, target)
        if refusals and inward:
            training_peer(kernel, target).refuse_cell()
            raise TransferError("\n".join(refusals))
        kernel.warn("\n".join(refusals))
        return True

    async def get(items: list[str], from_kernel: str | None = None, explicit: bool = False, as_var: Any = None) -> None:
        if not await move(items, as_var, from_kernel, kernel.kernel):
            await get_vars_from(items, from_kernel, explicit, as_var)

    async def put(items: list[str], to_kernel: str | None = None, explicit: bool = False, as_var: Any = None) -> None:
        if not await move(items, as_var, kernel.kernel, to_kernel):
            await put_vars_to(items, to_kernel, explicit, as_var)

    async def switch(name: str, in_vars: list[str] | None = None, *arguments: Any, **options: Any) -> None:
        moved = in_vars and await move(in_vars, options.get("as_var"), kernel.kernel, name)
        await switch_kernel(name, None if moved else in_vars, *arguments, **options)

    kernel.get_vars_from, kernel.put_vars_to, kernel.switch_kernel = get, put, switch


def _adjust_magic_lines(kernel: Any) -> None:
    """SoS calls this method again for what follows each of its magics."""
    execute = kernel._do_execute

    async def execute_adjusted(code: str, *arguments: Any, **options: Any) -> Any:
        in_k8strain = _find(kernel, kernel.kernel)[1] == LANGUAGE
        if in_k8strain and (warning := magic_lines.warning_for(code)):
            kernel.warn(warning)
        code = magic_lines.adjusted(code, in_k8strain=in_k8strain)
        return await execute(code, *arguments, **options)

    kernel._do_execute = execute_adjusted


def _find(kernel: Any, name: str | None) -> tuple[str, str]:
    """A kernel's proper name, and its language."""
    if not name or name.lower() == "sos":
        return "SoS", "SoS"
    found = kernel.subkernels.find(name)
    return found.name, found.language


@contextlib.contextmanager
def _set_aside(names: list[str]) -> Iterator[None]:
    """Hides SoS's own variables of these names, and afterwards leaves SoS as it was."""
    variables = sos_variables()
    before = dict(variables)
    for name in names:
        variables.pop(name, None)
    try:
        yield
    finally:
        variables.clear()
        variables.update(before)
