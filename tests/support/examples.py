"""The examples of docs/guides/frameworks.md, and what they print."""

import re

import pytest

from support.outside import code_block

# Each step of gradient descent closes 51% of the distance from w to 3.
AFTER_FIVE, AFTER_SIX = (f"{3 * (1 - 0.49**steps):.4f}" for steps in (5, 6))


def only_on(backend):
    """For a slow test of something that is the same on every back end, or that only this one shows."""
    return pytest.mark.parametrize("backend", [backend], indirect=True)


def example(mark):
    return code_block("docs/guides/frameworks.md", mark)


def answers(shown):
    """By rank: the size of its world, and its result."""
    found = re.findall(r"^\[(\S+)\] ranks=(\d+) w=(\S+)$", shown.stdout, re.MULTILINE)
    assert len(found) == len({label for label, _, _ in found}), shown.stdout
    return {label: (int(ranks), w) for label, ranks, w in found}


def origin(driver):
    return re.search(r"Ranks: (.*)", driver.run("%status").stdout)[1]
