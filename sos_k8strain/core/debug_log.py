"""The log that `K8STRAIN_LOG=debug` turns on, for a bug report.

Users send it to others, so it takes only our own words, names of runs and objects, and numbers. Never pass it a
message's content, an expression, more of a URL than its host, or an error's text: any of them may hold a secret.
"""

import contextlib
import logging
import os
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from pathlib import Path

from sos_k8strain.core.errors import K8sTrainError
from sos_k8strain.core.home import state_folder

VARIABLE = "K8STRAIN_LOG"
_FILE_LIMIT = 20 << 20  # it then starts again, and one older file is kept
_KEPT_SECONDS = 14 * 86400
_LOGGERS: dict[Path, logging.Logger] = {}
_OPENING = threading.Lock()  # two handlers on one file would each rotate it


def is_on() -> bool:
    """For a busy loop to ask once."""
    return os.environ.get(VARIABLE, "").strip().lower() == "debug"


def debug(text: str, *arguments: object) -> None:
    """`text` is a %-format. A log that cannot be written never fails the work that it describes."""
    if is_on():
        with contextlib.suppress(OSError):
            _logger(_file()).debug(text, *arguments)


@contextlib.contextmanager
def timed(text: str, *arguments: object) -> Iterator[None]:
    began, result = time.monotonic(), "done"
    try:
        yield
    except BaseException as error:
        result = type(error).__name__
        raise
    finally:
        debug(f"{text}: %s after %.3f s", *arguments, result, time.monotonic() - began)


def internal_error(error: BaseException, advice: str = "") -> K8sTrainError:
    """Logs where it was raised, even with the log off. Returns the error to show, which names the log's file."""
    frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
    try:
        _logger(file := _file()).error("internal error: %s\n%s", type(error).__name__, frames)
        log = f"with the log {file} ({VARIABLE}=debug makes it record more)"
    except OSError as cause:
        log = f"with this traceback (no log can be written: {cause})"
    heading = f"An internal error in sos-k8strain. Please report it, {log}. {advice}".rstrip()
    return K8sTrainError(f"{heading}\n{''.join(traceback.format_exception(error)).rstrip()}")


def _file() -> Path:
    return state_folder() / "logs" / f"k8strain-{os.getpid()}.log"


def _logger(file: Path) -> logging.Logger:
    with _OPENING:
        if file not in _LOGGERS:
            _LOGGERS[file] = _open(file)
        return _LOGGERS[file]


def _open(file: Path) -> logging.Logger:
    from logging.handlers import RotatingFileHandler  # loaded only for a log that is used

    class Handler(RotatingFileHandler):
        def handleError(self, record: logging.LogRecord) -> None:
            """A full disk must not put a traceback into the cell's output for every line."""
            if isinstance(error := sys.exc_info()[1], OSError):
                raise error
            super().handleError(record)

    file.parent.mkdir(0o700, parents=True, exist_ok=True)
    for old in file.parent.glob("k8strain-*.log*"):
        with contextlib.suppress(OSError):
            if time.time() - old.stat().st_mtime > _KEPT_SECONDS:
                old.unlink()
    handler = Handler(file, maxBytes=_FILE_LIMIT, backupCount=1, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s [%(threadName)s] %(message)s"))
    logger = logging.Logger(__name__)  # outside the hierarchy, so that no library's set-up prints or silences it
    logger.addHandler(handler)
    return logger
