import itertools

import pytest

from sos_k8strain.runtime.protocol.events import Exited
from sos_k8strain.session.run.outcome import ending_of, error_of


@pytest.mark.parametrize(("out_of_memory", "summary"), [(False, "killed by SIGKILL"), (True, "ran out of memory")])
def test_a_killed_rank_is_the_cause_even_if_its_peers_exits_are_heard_of_first(out_of_memory, summary):
    """Open MPI exits with 14 when a peer has gone. Every rank of a pod reports that its memory ran out."""
    endings = [
        ending_of("worker-0", Exited(rank=0, code=14)),
        ending_of("worker-1", Exited(rank=1, code=14, out_of_memory=out_of_memory)),
        ending_of("worker-2", Exited(rank=2, code=-9, signal="SIGKILL", out_of_memory=out_of_memory)),
    ]
    for order in itertools.permutations(endings):
        error = error_of(order, by_user=False, labelled=True, warning="", advise=lambda _: "")
        assert str(error).startswith(f"worker-2: {summary}")
        assert "worker-0 and worker-1: its process exited with code 14" in error.report
