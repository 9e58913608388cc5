"""All that leans on SoS's internals. tests/notebook/test_sos_faults.py shows each fault without its work-round."""

import contextlib
import importlib.metadata
import runpy
import weakref
from collections.abc import Iterator
from typing import Any

from sos_k8strain.language.exchange import exchange
from sos_k8strain.model.errors import TransferError

LANGUAGE = "K8sTrain"
KNOWN_SERIES = "0.24."
TAKES_SOURCE = ("Python3", "R")  # SoS runs our source in these, and so asks for a value only once


def unknown_version() -> str | None:
    version = importlib.metadata.version("sos-notebook")
    if version.startswith(KNOWN_SERIES):
        return None
    return (
        f"K8sTrain's work-rounds are for sos-notebook {KNOWN_SERIES}x, and are off under {version}: "
        f"a first cell may lose its output, and a failed %get only warns. Install 'sos-notebook=={KNOWN_SERIES}*'."
    )


def sos_variables() -> dict[str, Any]:
    from sos.utils import env

    variables: dict[str, Any] = env.sos_dict.dict()
    return variables


def launch_on_loopback() -> None:
    """SoS opens its controller's ports to the local network, for remote workers that a headless notebook lacks."""
    import sos.utils

    sos.utils.get_localhost_ip = lambda: "127.0.0.1"
    runpy.run_module("sos_notebook.kernel", run_name="__main__", alter_sys=True)


def install_work_rounds() -> None:
    """Does nothing outside a SoS kernel. SoS imports its languages before it starts any subkernel."""
    from ipykernel.kernelbase import Kernel

    kernel = Kernel.instance() if Kernel.initialized() else None
    if getattr(kernel, "implementation", None) == "SOS" and not unknown_version():
        _get_in_step_first(kernel)
        _relay_in_two_steps(kernel)
        _refuse_failed_gets(kernel)


def _get_in_step_first(kernel: Any) -> None:
    """A slow subkernel answers several start-up probes, and SoS takes the late answers for its cells' own.

    The cells then end before they have run, and their output is lost. R is often that slow.
    """
    run_cell = kernel.run_cell
    in_step: weakref.WeakSet[Any] = weakref.WeakSet()

    async def run_cell_in_step(*arguments: Any, **options: Any) -> Any:
        if kernel.KC not in in_step and kernel.KM.is_alive():
            in_step.add(kernel.KC)
            exchange(kernel.KM, kernel.KC, "kernel_info_request", {})
        return await run_cell(*arguments, **options)

    kernel.run_cell = run_cell_in_step


def _relay_in_two_steps(kernel: Any) -> None:
    """Between subkernels SoS asks the source twice, the second time for the alias, and fills gaps with its own values.

    So we go to SoS and on from there as two plain transfers, with SoS's variables of those names out of the way.
    """
    put_vars_to = kernel.put_vars_to

    async def relay(items: list[str], to_kernel: str | None = None, explicit: bool = False, as_var: Any = None) -> None:
        source, target = _language(kernel, kernel.kernel), _language(kernel, to_kernel)
        ours = target == LANGUAGE or (source == LANGUAGE and target not in TAKES_SOURCE)
        if not ours or "SoS" in (source, target):
            await put_vars_to(items, to_kernel, explicit, as_var)
            return
        origin, names = kernel.kernel, _names_on_arrival(items, as_var)
        with _set_aside(names):
            await put_vars_to(list(items), None, explicit, as_var)
            try:
                await kernel.switch_kernel(to_kernel)
                if target == LANGUAGE:
                    _plugin(kernel).send(names, None, origin)
                else:
                    await kernel.get_vars_from(names)
            finally:
                await kernel.switch_kernel(origin)

    kernel.put_vars_to = relay


def _refuse_failed_gets(kernel: Any) -> None:
    """When a `%get` fails, SoS warns and runs the cell anyway, which would train on an old value or on none."""
    get_vars_from = kernel.get_vars_from

    async def get_or_refuse(
        items: list[str], from_kernel: str | None = None, explicit: bool = False, as_var: Any = None
    ) -> None:
        if _language(kernel, kernel.kernel) != LANGUAGE or not items:
            await get_vars_from(items, from_kernel, explicit, as_var)
            return
        if as_var and len(items) > 1:
            raise TransferError("--as takes one variable. Write a %get line for each.")
        target, plugin = kernel.kernel, _plugin(kernel)
        if _language(kernel, from_kernel) == "SoS":
            plugin.send(items, as_var, "SoS")
            return
        names = _names_on_arrival(items, as_var)
        with _set_aside(names):
            try:
                await kernel.switch_kernel(from_kernel)
                # One by one, because a language gives up on all of them when one fails.
                for item in items:
                    await kernel.put_vars_to([item], explicit=explicit, as_var=as_var)
            finally:
                await kernel.switch_kernel(target)
            plugin.send(names, None, from_kernel)

    kernel.get_vars_from = get_or_refuse


def _plugin(kernel: Any) -> Any:
    return kernel.supported_languages[LANGUAGE](kernel, kernel.kernel)


def _language(kernel: Any, name: str | None) -> str:
    return "SoS" if not name or name.lower() == "sos" else str(kernel.subkernels.find(name).language)


def _names_on_arrival(items: list[str], alias: str | None) -> list[str]:
    return [alias] if alias else [item.replace(".", "_") for item in items]  # as sos-r renames them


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
