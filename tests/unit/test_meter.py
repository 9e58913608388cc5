"""The agent's readers, on files laid out as Linux has them and on a stand-in for nvidia-smi."""

import os
import types

import pytest
from support.gpus import TWO_GPUS, stand_in
from support.outside import eventually, is_running

from sos_k8strain.runtime.agent import meter
from sos_k8strain.runtime.agent.event_buffer import EventLog
from sos_k8strain.runtime.agent.meter import Meter
from sos_k8strain.runtime.agent.samples import SampleLog
from sos_k8strain.runtime.protocol.commands import UsageScope
from sos_k8strain.runtime.protocol.events import Output, Usage
from sos_k8strain.runtime.system import gpus
from sos_k8strain.runtime.system.cgroup import Cgroup
from sos_k8strain.runtime.system.gpus import Client, Gpu, Gpus, Survey

MIB = 1 << 20
POD, LOCAL = UsageScope(container=True, network=True), UsageScope(container=False, network=False)


def version_1(t):
    pages = {"cache": 900, "active_file": 500, "inactive_file": 380, "active_anon": 70, "inactive_anon": 30}
    stat = "".join(f"{name} 1\ntotal_{name} {size * MIB}\n" for name, size in {**pages, "unevictable": 0}.items())
    return {
        "proc/self/cgroup": "5:memory:/kubepods/pod1/c\n3:cpu,cpuacct:/kubepods/pod1/c\n0::/\n",
        "sys/fs/cgroup/memory/memory.stat": stat,
        "sys/fs/cgroup/memory/memory.limit_in_bytes": f"{1000 * MIB}\n",
        "sys/fs/cgroup/memory/memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 2\n",
        "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "50000\n",
        "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
        "sys/fs/cgroup/cpu/cpu.stat": f"nr_periods {10 * t}\nnr_throttled {10 * t}\nthrottled_time {400_000_000 * t}\n",
        "sys/fs/cgroup/cpuacct/cpuacct.usage": f"{500_000_000 * t}\n",
    }


def version_2(t, path=""):
    pages = {"file": 900, "active_file": 500, "inactive_file": 380, "active_anon": 70, "inactive_anon": 30}
    files = {
        "memory.stat": "".join(f"{name} {size * MIB}\n" for name, size in {**pages, "unevictable": 0}.items()),
        "memory.max": f"{1000 * MIB}\n",
        "memory.events": "low 0\nhigh 0\nmax 9\noom 2\noom_kill 2\n",
        "cpu.max": "50000 100000\n",
        "cpu.stat": f"usage_usec {500_000 * t}\nnr_periods {10 * t}\nnr_throttled {4 * t}\nthrottled_usec {t}000000\n",
    }
    return {"proc/self/cgroup": f"0::{path or '/'}\n"} | {f"sys/fs/cgroup{path}/{n}": text for n, text in files.items()}


def version_2_seen_from_the_node(t):
    return version_2(t, "/kubepods.slice/c.scope") | {"sys/fs/cgroup/cpu.stat": f"usage_usec {64_000_000 * t}\n"}


def process(pid, parent, session, seconds, mib):
    ticks = round(seconds * os.sysconf("SC_CLK_TCK"))
    return {
        f"proc/{pid}/stat": f"{pid} (a) b) S {parent} {session} {session} 0 -1 0 0 0 0 0 {ticks} 0 0 0 20 0 1 0\n",
        f"proc/{pid}/task/{pid}/schedstat": f"{round(seconds * 1e9)} {round(seconds * 1e9)} 7\n",
        f"proc/{pid}/smaps_rollup": f"Rss: 999999 kB\nPss: 99999 kB\nPss_Anon: {mib * 1024} kB\nPss_Shmem: 0 kB\n",
    }


def machine(t):
    """Two ranks. The first has a child in a session of its own, and an orphan."""
    counters = "{}: {} 0 0 0 0 0 0 0 {} 0 0 0 0 0 0 0\n".format
    return {
        "proc/net/dev": "Inter-| Receive\n face |bytes\n"
        + counters("  lo", 99 * t, 99 * t)
        + counters("eth0", t, 3 * t),
        **process(10, 1, 10, 0.1 * t, 10),
        **process(11, 10, 11, 0.2 * t, 20),
        **process(12, 1, 10, 0.1 * t, 5),
        **process(20, 1, 20, 0.05 * t, 7),
        **process(30, 1, 30, t, 500),
    }


@pytest.fixture
def measure(tmp_path, monkeypatch):
    def measure(files_at, scope, pids, survey=None):
        cards = types.SimpleNamespace(latest=lambda with_clients: survey or Survey([], []))
        made = Meter(scope, list(pids), cards, str(tmp_path))
        for seconds in (10, 12):
            monkeypatch.setattr(
                meter, "time", types.SimpleNamespace(monotonic=lambda at=seconds: at, thread_time=float)
            )
            for name, text in files_at(seconds).items():
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / name).write_text(text)
            sample = made.sample(pids)
        return sample

    return measure


@pytest.mark.parametrize("cgroup", [version_1, version_2, version_2_seen_from_the_node])
def test_a_pod_s_amounts_leave_out_the_file_cache_and_loopback(measure, tmp_path, cgroup):
    assert measure(lambda t: machine(t) | cgroup(t), POD, {0: 10})["pod"] == {
        "cpu": 0.5,
        "cpu_limit": 0.5,
        "throttled": 0.4,
        "memory": 100 * MIB,
        "memory_limit": 1000 * MIB,
        "received": 1,
        "sent": 3,
    }
    assert Cgroup(str(tmp_path)).memory_kills() == 2


@pytest.mark.parametrize(
    ("cgroup", "unlimited"),
    [
        (version_1, {"memory/memory.limit_in_bytes": "9223372036854771712\n", "cpu/cpu.cfs_quota_us": "-1\n"}),
        (version_2, {"memory.max": "max\n", "cpu.max": "max 100000\n"}),
    ],
)
def test_no_limits_and_the_node_s_network_are_not_shown(measure, cgroup, unlimited):
    files = {f"sys/fs/cgroup/{name}": text for name, text in unlimited.items()}
    sample = measure(lambda t: machine(t) | cgroup(t) | files, UsageScope(container=True, network=False), {0: 10})
    assert set(sample["pod"]) == {"cpu", "memory"}


def test_a_local_rank_has_its_own_processes_and_nothing_of_the_machine_s(measure):
    assert measure(lambda t: machine(t) | version_2(t), LOCAL, {0: 10, 1: 20, 2: 99}) == {
        "pod": {},
        "ranks": {
            "0": {"cpu": 0.4, "busy": 0.4, "memory": 35 * MIB},
            "1": {"cpu": 0.05, "busy": 0.1, "memory": 7 * MIB},
        },
    }


def test_missing_or_garbled_files_give_no_sample(measure):
    assert measure(lambda t: {}, POD, {0: 10}) is None
    assert measure(lambda t: dict.fromkeys(machine(t) | version_2(t), "x: é\n1 ) 2"), POD, {0: 10}) is None


def test_gpus_go_to_ranks_by_their_processes_on_a_machine_and_by_their_places_in_a_pod(measure):
    cards = [Gpu("GPU-a", 0.9, 800), Gpu("GPU-b", 0.1, 200)]
    survey = Survey(cards, [Client(11, "GPU-b", 50), Client(30, "GPU-b", 150), Client(30, "GPU-a", 800)])

    def on_gpus(scope, pids):
        sample = measure(lambda t: machine(t) | version_2(t), scope, pids, survey)
        return [(each.get("gpu"), each.get("gpu_memory")) for each in (sample["pod"], *sample["ranks"].values())]

    assert on_gpus(LOCAL, {0: 10, 1: 20}) == [(None, None), (0.1, 50), (None, None)]
    assert on_gpus(POD, {4: 10, 5: 20}) == [(0.5, 1000), (0.9, 800), (0.1, 200)]
    assert on_gpus(POD, {0: 10}) == [(0.5, 1000), (None, None)]


@pytest.mark.parametrize(
    ("script", "found"),
    [
        (TWO_GPUS, [Gpu("GPU-a", 0.5, 1024 * MIB), Gpu("GPU-b", 0, 0)]),
        ("echo 'GPU-a, [N/A], [Insufficient Permissions]'", [Gpu("GPU-a", None, None)]),
        ("echo 'GPU-a, 101, -1'", [Gpu("GPU-a", None, None)]),
        ("echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18", []),
        (r"printf '\377\000,,\n,'", []),
        ("yes 'GPU-a, 1, 1'", []),
    ],
)
def test_what_nvidia_smi_says(tmp_path, monkeypatch, script, found):
    stand_in(tmp_path, monkeypatch, script)
    assert gpus.survey(with_clients=False).gpus == found


def test_a_hung_nvidia_smi_is_not_waited_for_nor_started_again(tmp_path, monkeypatch):
    starts, pipe = tmp_path / "starts", tmp_path / "pipe"
    os.mkfifo(pipe)
    stand_in(tmp_path, monkeypatch, f"echo $$ >> {starts}; read word < {pipe}")
    monkeypatch.setattr(gpus, "ANSWER_SECONDS", 600)
    cards = Gpus()
    eventually(lambda: not cards.latest(with_clients=True).gpus and starts.exists(), "it to start")
    assert [cards.latest(with_clients=True).gpus for _ in range(5)] == [[]] * 5
    pipe.write_text("go\n")
    (pid,) = starts.read_text().split()
    eventually(lambda: not is_running(pid), "it to end")

    monkeypatch.setattr(gpus, "ANSWER_SECONDS", 0.05)
    assert gpus.survey(with_clients=True) == Survey([], [])  # it returns only once the program has been killed


def test_a_week_of_samples_stays_small_and_takes_nothing_from_the_events():
    events, samples = EventLog(limit=1000), SampleLog()
    events.append(Output(body=b"first"))
    for at in range(0, 7 * 86400, 20):
        events.offer(event := Usage(samples=[{"at": at}]))
        samples.add(event)
    times = [sample["at"] for sample in samples.as_events()[0].samples]
    assert (60 < len(times) < 140, times[0], times[-1], times == sorted(times)) == (True, 0, at, True)
    assert events.next_after(0) == (0, event.replace(seq=0).pack())
    assert (events.next_after(0)[1][-5:], events.next_after(1)) == (b"first", None)
