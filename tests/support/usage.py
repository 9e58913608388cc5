"""Watching a cell's resource use. The cell runs until what is awaited has been seen."""

import contextlib

from sos_k8strain.history.location import HistoryLocation
from sos_k8strain.history.reading import History
from support.driver import interrupt_when
from support.outside import eventually
from support.specs import spec_of

MIB = 1 << 20
FOR_GOOD = "import time\nwhile True: time.sleep(0.05)"


def watch(driver, cell, condition):
    """Returns the first board that meets the condition."""

    def met(shown):
        return [board for board in shown.boards if condition(board)]

    assert driver.fail(cell, interrupt_when(met)).name == "KeyboardInterrupt"
    return met(driver.shown)[0]


def amounts(board, label):
    return next((use.amounts for use in board.uses if use.label == label), {})


def recorded(name, condition):
    with contextlib.closing(History(HistoryLocation.of(spec_of()))) as history:
        return eventually(lambda: (found := history.details(name)) and condition(found) and found, "the history")
