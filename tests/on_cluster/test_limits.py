"""Hints, under a real pod's limits."""

import re

from support.usage import FOR_GOOD, MIB, amounts, recorded, watch

from sos_k8strain.session.monitoring import limits, window

HEADER = "%worker=1;%memory=200Mi;%cpu=200m\n"
FILLS_THE_CACHE = """
import k8strain, os
with open("big", "wb") as file:
    for _ in range(240):
        file.write(bytes(1 << 20))
        os.fsync(file.fileno())
k8strain.log(written=1)
while True: pass
"""


def test_a_pod_s_limits_give_hints_and_its_file_cache_does_not(namespace, driver, monkeypatch):
    monkeypatch.setattr(window, "SECONDS", 4.0)
    monkeypatch.setattr(limits, "_THROTTLED", 0.02)  # on a busy machine it waits for a core more than for its quota
    board = watch(driver, HEADER + FILLS_THE_CACHE, lambda board: board.curves and board.hints)
    used, (hint,) = amounts(board, "worker-0"), board.hints
    assert (used["cpu_limit"], used["memory_limit"], used["memory"] < 100 * MIB) == (0.2, 200 * MIB, True)
    assert re.match(r"worker-0 is throttled \d+% of the time by its limit of 0.2 cores\. ", hint)

    cell = f"{HEADER}held = b'x' * {round(187 * MIB - used['memory'])}\n{FOR_GOOD}"
    hint = watch(driver, cell, lambda board: board.hints and "memory" in board.hints[-1]).hints[-1]
    assert re.match(r"worker-0 is near its memory limit, at 9\d% of 200.0 MiB\. ", hint)
    assert hint in driver.run("%status").stdout
    found = recorded(driver.run_name, lambda found: any(event.text == hint for event in found.events))
    assert [event.is_error for event in found.events if event.text == hint] == [True]
