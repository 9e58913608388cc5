"""Resource use in the table of `%status`."""

from collections.abc import Sequence

from sos_k8strain.core import phrases
from sos_k8strain.core.usage import table_of
from sos_k8strain.session.monitoring.monitor import Monitor


def with_usage(rows: Sequence[Sequence[str]], monitor: Monitor, cell: str) -> str:
    """`rows` start with their headings. They have a NAME, of a rank or of a pod, and their POD comes last."""
    if not (uses := monitor.uses):
        return phrases.columns(rows)
    name = list(rows[0]).index("NAME")
    headings, *cells = table_of([{}, *(use.amounts for use in uses)])
    by_label = {use.label: each for use, each in zip(uses, cells[1:], strict=True)}
    table = [[*rows[0][:-1], *map(str.upper, headings), rows[0][-1]]]
    table += [[*row[:-1], *by_label.pop(row[name], cells[0]), row[-1]] for row in rows[1:]]
    for use in uses:
        if use.label in by_label:
            start = [use.title if at == name else "" for at in range(len(rows[0]) - 1)]
            table.append([*start, *by_label[use.label], ""])
    caption = f"Resource use is that at {phrases.duration(monitor.seconds)} into {cell}."
    return "\n".join([caption, phrases.columns(table), *monitor.hints])
