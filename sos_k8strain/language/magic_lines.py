"""A cell's first line, changed where SoS would take it otherwise than a K8sTrain user means it."""

import re
import shlex

from sos_k8strain.cell.header import LAUNCH_ADVICE
from sos_k8strain.core.errors import CellError
from sos_k8strain.runtime.protocol.launch_line import launcher_in

_PIP = re.compile(r"! *(python3? +-m +)?pip3? +(?=(-\S+ +)*(un)?install\b)")
_EXPRESSION_WITH_QUOTES = re.compile(r"""(?<=\s)[^\W\d][\w.]*[\[(](?:[^\s'"]|'[^']*'|"[^"]*")*""")


def warning_for(code: str) -> str | None:
    """For a K8sTrain cell."""
    if code.startswith("!") and (launcher := launcher_in(code[1:].partition("\n")[0].strip())):
        return f"SoS runs a cell's first ! line on your machine, so {launcher} uses none of the ranks. {LAUNCH_ADVICE}"
    return None


def adjusted(code: str, *, in_k8strain: bool) -> str:
    line, newline, rest = code.partition("\n")
    if in_k8strain and re.match(r"%run\b(?!\w)", line):
        raise CellError(f"%run is for SoS's workflows. {LAUNCH_ADVICE}")
    if in_k8strain and (pip := _PIP.match(line)):
        line = "%pip " + line[pip.end() :]  # SoS would install into the notebook's own environment
    elif re.match(r"%(get|put) ", line) and (in_k8strain or "k8strain" in line.lower()):
        # SoS reads the line as a shell would, so history["loss"] would lose its quotes.
        line = _EXPRESSION_WITH_QUOTES.sub(lambda found: shlex.quote(found[0]), line)
    return line + newline + rest
