"""What the kernel makes of samples: hints, tables and records."""

import math
import re

import pytest
from support.specs import plans, spec_of

from sos_k8strain.core.board import Board
from sos_k8strain.display.board import as_html
from sos_k8strain.display.terminal import TerminalScreen
from sos_k8strain.runtime.protocol.commands import UsageScope
from sos_k8strain.session.monitoring.monitor import Monitor, scope_of
from sos_k8strain.session.monitoring.status import with_usage
from sos_k8strain.session.output.curves import Curves

GIB = 1 << 30
WORKING, WAITING, IDLE = {"cpu": 1, "busy": 1}, {"cpu": 0.2, "busy": 0.2}, {"cpu": 0.01, "busy": 0.01}


class Watch:
    """Stands for the agents and for the recorder."""

    def __init__(self, header):
        self.ranks, self.curves, self.usage, self.events = plans(header), Curves(), [], []
        self.monitor = Monitor(self.ranks, self, lambda: self.curves.snapshot(single_values=False))

    def add_usage(self, rank, seconds, amounts):
        self.usage.append((rank, seconds, amounts))

    def add_event(self, text, *, is_error):
        self.events.append(text)

    def play(self, amounts=lambda rank, at: WORKING, pod=lambda pod, at: {}, step=lambda rank, at: None, seconds=60):
        """A rank with no amounts has finished the cell."""
        for at in range(2, seconds + 1, 2):
            for rank in self.ranks:
                if (count := step(rank.rank, at)) is not None:
                    self.curves.add(rank.rank, at, {"step": count, "loss": 1.0})
            for label in dict.fromkeys(rank.pod for rank in self.ranks):
                own = {rank.rank: amounts(rank.rank, at) for rank in self.ranks if rank.pod == label}
                if running := [rank for rank in own if own[rank]]:
                    sample = {"at": at, "running": running, "pod": pod(label, at)}
                    self.monitor.receive(label, self.monitor.cell, [sample | {"ranks": {str(n): own[n] for n in own}}])
            self.monitor.process()
        return self.monitor.hints


def test_memory_is_warned_of_at_once_and_once_a_run():
    watch = Watch("%worker=3")
    assert watch.play(pod=lambda pod, at: {"memory": 0.89 * GIB, "memory_limit": GIB}) == []
    for cell in (2, 3):
        watch.monitor.cell = cell
        watch.play(
            pod=lambda pod, at: {"memory": (0.95 if pod == "worker-2" else 0.5) * GIB, "memory_limit": GIB}, seconds=2
        )
        assert len(watch.monitor.current[1]) == (cell == 2)
    (hint,) = watch.events
    assert hint.startswith("worker-2 is near its memory limit, at 95% of 1.0 GiB. ")


@pytest.mark.parametrize(("until", "hints"), [(8, 0), (60, 1)])
def test_throttling_must_last(until, hints):
    found = Watch("%nproc=2").play(pod=lambda pod, at: {"cpu_limit": 0.5, "throttled": 0.6 * (at <= until)})
    words = "The pod worker-0, with its 2 ranks together, is throttled 60% of the time by its limit of 0.5 cores. "
    assert [hint.startswith(words) for hint in found] == [True] * hints


def on_gpu(load):
    return WORKING | {"gpu": load}


@pytest.mark.parametrize(
    ("story", "words"),
    [
        (
            {"step": lambda rank, at: at * (2 if rank == 1 else 10)},
            "its step has lately risen by 40, and theirs by 200",
        ),
        ({"amounts": lambda rank, at: WORKING if rank == 1 else WAITING}, "at work 100% of the time, and they 20%"),
        ({"amounts": lambda rank, at: WAITING | {"busy": 1} if rank == 1 else WAITING}, "at work 100%"),
        ({"amounts": lambda rank, at: on_gpu(0.2 if rank == 1 else 1)}, "its GPU is in use 20% of the time"),
    ],
    ids=["apart", "in step", "in step on a crowded node", "in step on GPUs"],
)
def test_a_straggler_is_named(story, words):
    (hint,) = Watch("%worker=3").play(**story)
    assert hint.startswith("worker-1 ")
    assert words in hint


INNOCENT = {
    "the lead alone logs": ("%worker=3", {"step": lambda rank, at: at if rank == 0 else None}),
    "the others log seldom": ("%worker=3", {"step": lambda rank, at: at if rank == 0 or at % 14 == 0 else None}),
    "the others log at first": ("%worker=3", {"step": lambda rank, at: at if rank == 0 or at < 8 else None}),
    "the lead alone saves": ("%worker=3", {"amounts": lambda rank, at: IDLE if rank else WORKING}),
    "a short wait": ("%worker=3", {"amounts": lambda rank, at: WAITING if rank and 10 < at < 22 else WORKING}),
    "the others have finished": (
        "%worker=3",
        {"amounts": lambda rank, at: WORKING if rank == 0 else at < 20 and WAITING},
    ),
    "a parameter server": ("%worker=1;%ps=1", {"amounts": lambda rank, at: WAITING if rank else WORKING}),
    "an evaluator": ("%worker=2;%evaluator=1", {"step": lambda rank, at: at * (1 if rank == 2 else 10)}),
    "somewhat slower": ("%worker=3", {"step": lambda rank, at: at * (5 if rank else 10)}),
    "all wait for their GPUs": (
        "%worker=3",
        {"amounts": lambda rank, at: (WAITING if rank else WORKING) | {"gpu": 0.9}},
    ),
}


@pytest.mark.parametrize(("header", "story"), INNOCENT.values(), ids=INNOCENT)
def test_no_false_alarm(header, story):
    assert Watch(header).play(**story) == []


def test_what_several_ranks_share_is_shown_as_their_pod_s():
    shared = {"cpu": 2, "cpu_limit": 4, "memory": GIB, "memory_limit": 2 * GIB, "sent": 2048}
    (watch := Watch("%nproc=2")).play(lambda rank, at: WORKING | {"memory": 1024}, lambda pod, at: shared, seconds=2)
    own = {"cpu": 1, "memory": 1024, "cpu_limit": 4, "memory_limit": 2 * GIB}
    assert watch.usage == [(0, 2, own | {"sent": 2048}), (1, 2, own)]
    table = with_usage([("NAME", "POD"), ("worker-0.0", "p"), ("worker-0.1", "p")], watch.monitor, "cell 1")
    assert [re.split("  +", line.strip()) for line in table.splitlines()] == [
        ["Resource use is that at 2s into cell 1."],
        ["NAME", "CPU", "MEMORY", "SENT", "POD"],
        ["worker-0.0", "1.00 cores", "1.0 KiB", "p"],
        ["worker-0.1", "1.00 cores", "1.0 KiB", "p"],
        ["worker-0 (pod)", "2.00 of 4 cores", "1.0 GiB, 50% of 2.0 GiB", "2.0 KiB/s"],
    ]


def test_samples_are_recorded_once_in_order_and_only_for_their_cell():
    watch = Watch("%worker=1")
    for cell, times in ((1, [6]), (7, [5]), (1, [2, 4, 6])):
        watch.monitor.receive("worker-0", cell, [{"at": at, "pod": {"cpu": 1}} for at in times])
    watch.monitor.process()
    assert [seconds for _, seconds, _ in watch.usage] == [2, 4, 6]


def test_nothing_but_its_own_ranks_amounts_is_taken_from_a_pod():
    watch = Watch("%worker=2")
    wrong = {"cpu": math.nan, "memory": "<b>", "gpu": 2, "sent": -1, "received": 10**400, "<i>": 1, "throttled": True}
    sample = {"at": 2, "running": 3, "pod": wrong | {"memory_limit": 0}, "ranks": {"0": [], "1": {"cpu": 9}}}
    for told in (None, "text", [None, [], {}, {"at": math.inf}], [sample]):
        watch.monitor.receive("worker-0", 1, told)
    watch.monitor.process()
    assert (watch.usage, watch.events) == ([(0, 2, {"memory_limit": 0})], [])


def test_many_ranks_are_summed_up_in_the_display():
    (watch := Watch("%worker=21")).play(lambda rank, at: {"cpu": rank + 1}, seconds=2)
    page = as_html(Board("running", 3, {}, uses=watch.monitor.uses), "")
    assert re.findall(r"(\w+) rank</span><span>(\d+)", page) == [("lowest", "1"), ("median", "11"), ("highest", "21")]


def test_a_terminal_prints_a_hint_once(capsys):
    screen = TerminalScreen()
    for seconds in (1, 2):
        screen.board(Board("running", seconds, {}, hints=["Raise %cpu."]))
    assert capsys.readouterr().err == "Raise %cpu.\n"


def test_the_node_s_network_is_not_asked_for():
    assert scope_of(spec_of("%hostNetwork=true"), in_pods=True) == UsageScope(container=True, network=False)
