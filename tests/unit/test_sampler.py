"""When an agent samples. Its clock is the test's."""

import types

import pytest

from sos_k8strain.runtime.agent import sampler
from sos_k8strain.runtime.protocol.commands import RankSpec, Start, UsageScope
from sos_k8strain.runtime.system.polling import Turn

START = Start(run="r", world_size=1, ranks=[RankSpec(rank=0, label="worker-0")], usage=UsageScope())


@pytest.mark.parametrize(
    ("start", "cell", "seconds", "readings"),
    [(START, 1, 0.9, 0), (START, 1, 1.1, 1), (START, 0, 60, 0), (START.replace(usage=None), 1, 60, 0)],
    ids=["a quick cell", "a longer one", "installing packages", "an earlier release's kernel"],
)
def test_only_a_lasting_cell_is_read_and_a_stuck_reading_is_not_repeated(monkeypatch, start, cell, seconds, readings):
    tasks, clock = [], types.SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(sampler, "time", clock)
    monkeypatch.setattr(sampler, "BackgroundTasks", lambda: types.SimpleNamespace(add=tasks.append))
    made = sampler.Sampler(pytest.fail)
    made.begin_run(start)
    made.begin_cell(cell)
    for now in (0, seconds, *[seconds * 100] * readings):
        clock.monotonic = lambda now=now: now
        made.watch(Turn(), {0: types.SimpleNamespace(pid=1, is_executing=True, is_serving=False)})
    assert len(tasks) == readings
