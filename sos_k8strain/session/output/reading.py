"""Reads metrics from printed lines, such as `epoch=1 loss=0.3` and `Epoch 2/10, Val Loss: 0.3`."""

import re

from sos_k8strain.core.ansi import strip_escapes

LONGEST_LINE = 2000
_STAGE = r"(?i:train|training|val|valid|validation|test|eval|avg|average|mean|best)"
_PAIR = re.compile(
    rf"""
    (?<![^\s,;|(\[\]{{'"])                                # not within a word, a path or an address
    (?:(?P<stage>{_STAGE})[ ])?
    (?P<name>[^\W\d][\w/@.-]{{0,63}})['"]?
    (?P<sign>[ ]*=[ ]*|[ ]?:[ \t]*|[ \t]+(?=-?\d*\.\d))
    (?:(?:tensor|np\.float\d+|Array)\(|['"\[](?=[^,\]'"]+['"\]]))?
    (?P<number>[-+]?(?:\d{{1,3}}(?:,\d{{3}})+(?!\d)(?:\.\d+)?|\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|(?ai:nan|[-+]?inf))
    (?:/(?P<out_of>\d{{1,15}}))?
    (?=(?:ms|s)?(?:$|[\s,;|)\]}}'"/]|%(?!\|)|\.(?:\s|$)))  # not a time of day, a version, or a bar's percentage
    """,
    re.VERBOSE,
)
_COUNTERS = ("epoch", "step", "iter", "iteration", "batch")
_COUNTER = re.compile(rf"\b({'|'.join(_COUNTERS)}) +\[? *(\d{{1,15}})(?!\.\d)\b", re.IGNORECASE)
# With only a space before its number, a word is a metric's name only if it is a usual one.
_USUAL_NAME = re.compile(r"(?i)(^|[_/])(loss|acc|accuracy|ppl|perplexity|lr|error|f1|auc|mse|mae|rmse|reward)(@\d+)?$")
_MAY_REPORT = re.compile(r"[=:]|[ \t]-?\d*\.\d")
_NOT_A_METRIC = re.compile(r"(Warning|Error|Exception|\.py)$|^(DEBUG|INFO|WARN|WARNING|ERROR|CRITICAL)$")
_LOGGING_PREFIX = re.compile(r"^(DEBUG|INFO|WARNING):[\w.]+:")


def may_hold_metrics(text: str) -> bool:
    """Much quicker than reading it."""
    return "=" in text or ":" in text or ("." in text and bool(_MAY_REPORT.search(text)))


def metrics_in(line: str) -> dict[str, float]:
    if len(line) > LONGEST_LINE or not may_hold_metrics(line):
        return {}
    line = _LOGGING_PREFIX.sub("", strip_escapes(line))
    pairs = _PAIR.findall(line)
    # In `val Loss: 0.6 Acc: 0.7`, the first word is about both.
    whole_line = (
        pairs[0][0] if pairs and line.startswith(pairs[0][0]) and not any(pair[0] for pair in pairs[1:]) else ""
    )
    found: dict[str, float] = {}
    for stage, name, sign, number, out_of in pairs:
        number, is_counter = number.replace(",", ""), name.lower() in _COUNTERS
        is_whole = number.lstrip("+-").rstrip(".").isdigit()
        if _NOT_A_METRIC.search(name) or (sign.isspace() and not _USUAL_NAME.search(name)):
            continue
        if is_whole and sign == ":" and not is_counter:
            continue  # localhost:8080
        value = int(number.rstrip(".")) if is_whole and len(number) < 19 else float(number)
        if out_of and int(out_of) and _USUAL_NAME.search(name):
            value /= int(out_of)
        stage = stage or ("" if is_counter else whole_line)
        found.setdefault(f"{stage}_{name}" if stage else name, value)
    if not found:
        return found
    return {name: int(number) for name, number in _COUNTER.findall(line)} | found
