"""Compiles a user's code with no warnings, which the ranks give instead."""

import contextlib
import threading
import warnings
from collections.abc import Iterator

# `catch_warnings` swaps the process's filters. Two threads in it at once could leave every warning ignored for good.
_FILTERS = threading.Lock()


@contextlib.contextmanager
def without_warnings() -> Iterator[None]:
    with _FILTERS, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield
