"""The frameworks by name: our own, and then those that installed packages add through an entry point."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import EntryPoint, entry_points

from sos_k8strain.core import phrases
from sos_k8strain.core.errors import CellError
from sos_k8strain.core.spec import ROLES
from sos_k8strain.frameworks.framework import Framework

ENTRY_POINTS = "sos_k8strain.frameworks"


class Registry(Mapping[str, Framework]):
    """Another package's framework is imported only when it is used, so a broken one affects no other."""

    def __init__(self, built_in: Sequence[Framework]) -> None:
        self._built_in = {framework.name: framework for framework in built_in}

    def __getitem__(self, name: str) -> Framework:
        return self._built_in.get(name) or _load(self._added[name])

    def __contains__(self, name: object) -> bool:
        return name in self._built_in or name in self._added

    def __iter__(self) -> Iterator[str]:
        yield from self._built_in
        yield from self._added

    def __len__(self) -> int:
        return len(self._built_in) + len(self._added)

    def is_built_in(self, name: str) -> bool:
        return name in self._built_in

    @functools.cached_property
    def _added(self) -> dict[str, EntryPoint]:
        found = {each.name.lower(): each for each in entry_points(group=ENTRY_POINTS)}
        return {name: found[name] for name in sorted(found) if name not in self._built_in}


def _load(entry: EntryPoint) -> Framework:
    try:
        framework: Framework = entry.load()
        _check(framework, entry.name.lower())
    except Exception as error:
        package = entry.dist.name if entry.dist else entry.module
        raise CellError(
            f"The framework {entry.name} cannot be loaded from {entry.value}: {type(error).__name__}: {error}. "
            f"Fix or reinstall the package {package}, and restart the kernel."
        ) from None
    return framework


def _check(framework: object, name: str) -> None:
    if not isinstance(framework, Framework):
        raise TypeError(f"it is a {type(framework).__name__}, not a Framework")
    if framework.name != name:
        raise ValueError(f"it calls itself {framework.name}")
    if "worker" not in framework.roles or not set(framework.roles) <= set(ROLES):
        raise ValueError(f"its roles must include worker, and be among {phrases.listing(ROLES)}")
    if unknown := sorted({*framework.servers, *framework.implied_roles} - set(framework.roles)):
        raise ValueError(f"{unknown[0]} is not among its roles")
