"""The signals that stop a command cleanly: Ctrl-C, `kill`, and a closed terminal."""

import signal
from collections.abc import Callable


def on_stop(handler: Callable[[], None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # nohup's choice stands
            signal.signal(number, lambda *_: handler())
