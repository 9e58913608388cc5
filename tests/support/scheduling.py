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

    Slow tests end early, so that no worker is left with one while the others are idle. xdist starts groups first.
    """
    kinds = defaultdict(list)
    for item in items:
        kinds[item.path.parent, bool(item.get_closest_marker("slow"))].append(item)
    places = {}
    for (_, is_slow), members in kinds.items():
        start, end = (0, 0.8) if is_slow else (0.5, 1)
        places |= {item: start + (end - start) * index / len(members) for index, item in enumerate(members)}
    return sorted(items, key=places.get)
