"""Which tests share a pytest-xdist worker, and in which order the workers take them."""

from collections import defaultdict

import pytest


def group(item):
    """Tests with one lock would only wait for each other, and each worker would make a module's fixture again."""
    if mark := item.get_closest_marker("exclusive"):
        item.add_marker(pytest.mark.xdist_group(mark.args[0]))
        return
    for *_, fixture in item._fixtureinfo.name2fixturedefs.values():
        if fixture.scope in ("module", "class"):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
            return


def interleaved(items):
    """Spreads each folder over the whole run, so that tests which compute run beside tests which wait.

    Those on the cluster end first and quick ones last, so that no worker is left waiting while the cores are idle.
    Groups start first.
    """
    kinds = defaultdict(list)
    for item in items:
        kinds[item.path.parent, _span(item)].append(item)
    places = {}
    for (_, (start, end)), members in kinds.items():
        places |= {item: start + (end - start) * index / len(members) for index, item in enumerate(members)}
    return sorted(items, key=places.get)


def _span(item):
    """The part of the run in which it starts."""
    if item.get_closest_marker("xdist_group"):  # xdist itself only moves those of several tests forward
        return 0, 0
    if not item.get_closest_marker("slow"):
        return 0.7, 1
    return (0, 0.7) if item.get_closest_marker("shared") else (0, 0.78)
