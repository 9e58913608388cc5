"""Reads metrics from printed lines, such as `epoch=1 loss=0.3` and `Epoch 2/10, Val Loss: 0.3`."""

import re

from sos_k8strain.session.output.redrawing import COLOUR

LONGEST_LINE = 2000
_PAIR = re.compile(
    r"""
    (?<![^\s,;|(\[{'"])                                 # not within a word, a path or an address
    (?:(?P<stage>(?i:train|training|val|valid|validation|test|eval|avg|average|mean|best))[ ])?
    (?P<name>[^\W\d][\w/@.-]{0,63})['"]?
    (?P<sign>[ ]*=[ ]*|[ ]?:[ \t]*)
    (?:(?:tensor|np\.float\d+|Array)\(|['"\[](?=[^,\]'"]+['"\]]))?
    (?P<number>[-+]?(?:\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan|[-+]?inf))
    (?=(?:ms|s)?(?:$|[\s,;|)\]}'"/]|%(?!\|)|\.(?:\s|$)))  # not a time of day, a version, or a bar's percentage
    """,
    re.VERBOSE,
)
_COUNTER = re.compile(r"\b(epoch|step|iter|iteration|batch) +\[? *(\d{1,15})(?!\.\d)\b", re.IGNORECASE)
_NOT_A_METRIC = re.compile(r"(Warning|Error|Exception|\.py)$|^(DEBUG|INFO|WARN|WARNING|ERROR|CRITICAL)$")


def metrics_in(line: str) -> dict[str, float]:
    if ("=" not in line and ":" not in line) or len(line) > LONGEST_LINE:
        return {}
    line = COLOUR.sub("", line) if "\x1b" in line else line
    found: dict[str, float] = {}
    for stage, name, sign, number in _PAIR.findall(line):
        is_whole = number.lstrip("+-").replace(",", "").rstrip(".").isdigit()
        if (is_whole and sign == ":" and name.lower() not in ("epoch", "step")) or _NOT_A_METRIC.search(name):
            continue  # localhost:8080
        number = number.replace(",", "")
        value = int(number.rstrip(".")) if is_whole and len(number) < 19 else float(number)
        found.setdefault(f"{stage}_{name}" if stage else name, value)
    if not found:
        return found
    return {name: int(number) for name, number in _COUNTER.findall(line)} | found
