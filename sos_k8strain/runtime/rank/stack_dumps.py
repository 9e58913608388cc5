"""Has faulthandler write down a rank's stack when it crashes or is asked to, whatever the code does to its signals."""

from __future__ import annotations

import faulthandler
import functools
import os
import signal
import sys
from typing import Any

from .failures import STACK_SIGNAL

_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL)


def install(path: str) -> None:
    file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    faulthandler.enable(file)
    faulthandler.register(STACK_SIGNAL, file)
    # `signal.getsignal` does not show faulthandler's handlers. So code that puts back what it saw, as Lightning does
    # for every signal, would remove them. `signal.signal` looks this function up at each call.
    native: Any = sys.modules["_signal"]
    set_handler = native.signal

    @functools.wraps(set_handler)
    def set_handler_and_keep_ours(number: int, handler: Any, /) -> Any:
        if number in _CRASHES and handler == signal.SIG_DFL == signal.getsignal(number):
            return signal.SIG_DFL
        former = set_handler(number, handler)
        if number == STACK_SIGNAL and not callable(handler):
            faulthandler.unregister(STACK_SIGNAL)
            faulthandler.register(STACK_SIGNAL, file)
        return former

    native.signal = set_handler_and_keep_ours
