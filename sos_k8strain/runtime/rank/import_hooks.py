"""Adjusts a module once the user's code imports it, so that no rank pays for an import that it does not need."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Finder:
    def __init__(self) -> None:
        self.adjusters: dict[str, list[Callable[[Any], None]]] = {}
        self.preparers: dict[str, Callable[[], None]] = {}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name in self.preparers:
            self.preparers[name]()
            self.preparers.pop(name, None)
        if name not in self.adjusters:
            return None
        adjusters = self.adjusters.pop(name)  # or the search below would come back here
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.adjusters[name] = adjusters
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_adjust(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:  # some loaders serve many modules
                    for adjust in adjusters:
                        adjust(module)

            spec.loader.exec_module = execute_and_adjust  # type: ignore[method-assign]
        return spec


_FINDER = _Finder()


def after_import(name: str, adjust: Callable[[Any], None]) -> None:
    if name in sys.modules:
        adjust(sys.modules[name])
        return
    _finder().adjusters.setdefault(name, []).append(adjust)


def before_import(name: str, prepare: Callable[[], None]) -> None:
    """If `prepare` raises, so does the import."""
    _finder().preparers[name] = prepare


def _finder() -> _Finder:
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    return _FINDER
