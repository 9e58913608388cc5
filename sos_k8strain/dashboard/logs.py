"""A run's log, or one rank's lines of it."""

from collections.abc import Iterator

from sos_k8strain.history.reading import History

TAIL_LENGTH = 60_000  # characters that a page shows
_SEARCHED_LENGTH = 4 << 20  # for the lines of one rank among many


def tail(history: History, name: str, label: str | None) -> tuple[str, bool]:
    """The end of it, and whether there may be more before."""
    piece = history.log(name, None, _SEARCHED_LENGTH if label else TAIL_LENGTH)
    if len(text := _lines_of(piece.text, label)) <= TAIL_LENGTH:
        return text, piece.is_cut
    text = text[-TAIL_LENGTH:]
    return text.partition("\n")[2] or text, True


def whole(history: History, name: str, label: str | None) -> Iterator[str]:
    return (_lines_of(text, label) for text in history.whole_log(name))


def _lines_of(text: str, label: str | None) -> str:
    if label is None:
        return text
    prefix = f"[{label}] "
    return "".join(f"{line}\n" for line in text.split("\n") if line.startswith(prefix))
