"""Small pieces of the sentences that users read."""

import difflib
import time
from collections.abc import Iterable, Sequence


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def listing(items: Iterable[str], joiner: str = "and", most: int = 8) -> str:
    words = list(items)
    if len(words) > most:
        words[most - 1 :] = [f"{len(words) - most + 1} more"]
    return f" {joiner} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    parts = zip((*divmod(minutes, 60), rest), "hms", strict=True)
    return "".join(f"{number}{unit}" for number, unit in parts if number) or "0s"


def ago(moment: float) -> str:
    """`moment` is in seconds since 1970."""
    seconds = max(time.time() - moment, 0)
    if seconds >= 2 * 86400:
        return f"{int(seconds // 86400)}d ago"
    return f"{duration(seconds if seconds < 600 else seconds // 60 * 60)} ago"


def size(amount: float) -> str:
    if amount == 1:
        return "1 byte"
    for unit in ("bytes", "KiB", "MiB"):
        if amount < 1024:
            return f"{amount:.{0 if unit == 'bytes' else 1}f} {unit}"
        amount /= 1024
    return f"{amount:.1f} GiB"


def files(sizes: Sequence[int]) -> str:
    return f"{count(len(sizes), 'file')}, {size(sum(sizes))}"


def each_pod(number: int) -> str:
    return f"each of {number} pods" if number > 1 else "the pod"


def excerpt(text: str, length: int = 60) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_spelling = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_spelling, n=1, cutoff=cutoff)
    return by_spelling[close[0]] if close else None


def columns(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
