"""Measurements taken alternately, and the rows that report them."""

import statistics
import time

HEADING = "| Work | K8sTrain | Baseline | Its figure | Ratio |\n|---|---|---|---|---|"


def interleaved(rounds, *measures, pause=0.0, warm_up=1):
    """Each measure's results. The first rounds are dropped: they compile bytecode and fill caches."""
    results = [[] for _ in measures]
    for _ in range(warm_up + rounds):
        for measure, found in zip(measures, results, strict=True):
            time.sleep(pause)
            found.append(measure())
    return [found[warm_up:] for found in results]


def timed(work, *arguments):
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def spread(seconds):
    """The median, then the lowest and the highest; of many results, the quartiles."""
    low, _, high = statistics.quantiles(seconds) if len(seconds) > 20 else (min(seconds), None, max(seconds))
    middle = statistics.median(seconds)
    scale, unit = (1000, "ms") if middle < 1 else (1, "s")
    return f"{_short(middle * scale)} {unit} ({_short(low * scale)} to {_short(high * scale)})"


def ratio(above, below):
    return statistics.median(above) / statistics.median(below)


def row(*cells):
    return f"| {' | '.join(cells)} |"


def compared(work, ours, baseline, theirs):
    times = ratio(theirs, ours)
    summary = f"{times:.1f} times faster" if times >= 2 else f"{1 / times:.2f} of its time"
    return row(work, spread(ours), baseline, spread(theirs), summary)


def _short(number):
    return f"{number:.0f}" if number >= 100 else f"{number:.1f}" if number >= 10 else f"{number:.2f}"
