"""`k8strain run FILE.py`: the file is one starting cell, and its pods go when it ends."""

import codecs
from importlib.util import decode_source
from pathlib import Path

from sos_k8strain.cli.stopping import on_stop
from sos_k8strain.display.terminal import TerminalScreen
from sos_k8strain.model.errors import CellError
from sos_k8strain.session.call import Call
from sos_k8strain.session.session import Session


def run_script(path: Path) -> None:
    run_text(_read(path), path.absolute())


def run_text(text: str, script: Path | None = None) -> None:
    call = Call(TerminalScreen())
    on_stop(call.interrupt)
    session = Session()
    try:
        session.execute(text, call, script)
    finally:
        session.close()


def _read(path: Path) -> str:
    try:
        data = path.read_bytes()
        return (
            data.decode("utf-16")
            if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            else decode_source(data)
        )
    except OSError as error:
        raise CellError(f"Cannot read {path}: {error.strerror}. Give the path of a notebook or a .py file.") from None
    except (SyntaxError, ValueError):
        raise CellError(f"Cannot read {path}: it is not UTF-8 text. Save it as UTF-8.") from None
