import pytest
from support.specs import plans


def test_the_master_leads_and_ranks_count_on_through_pods():
    ranks = plans("%framework=pytorch\n%worker=2;%nproc=2\n%master=1")
    assert [rank.label for rank in ranks] == ["master-0", "worker-0.0", "worker-0.1", "worker-1.0", "worker-1.1"]
    expected = {
        "RANK": "4",
        "WORLD_SIZE": "5",
        "LOCAL_RANK": "1",
        "LOCAL_WORLD_SIZE": "2",
        "GROUP_RANK": "2",
        "MASTER_ADDR": "master-0.test",
        "MASTER_PORT": "20001",
    }
    assert expected.items() <= ranks[4].environ.items()


def test_plain_ranks_know_their_role():
    roles = [(rank.environ["ROLE_NAME"], rank.environ["ROLE_RANK"]) for rank in plans("%ps=1;%worker=2;%chief=1")]
    assert roles == [("chief", "0"), ("worker", "0"), ("worker", "1"), ("ps", "0")]


@pytest.mark.parametrize(
    ("header", "shared", "threads"),
    [
        ("%worker=2", False, "8"),
        ("%worker=2", True, "4"),
        ("%worker=16", True, "1"),
        ("%worker=2;%cpu=6;%nproc=2", True, "3"),
        ("%cpu=100m", False, "1"),
        ("%cpu=64", False, "8"),
    ],
)
def test_threads_are_a_rank_s_share_of_the_cores(header, shared, threads):
    assert {rank.defaults["OMP_NUM_THREADS"] for rank in plans(header, shared=shared)} == {threads}
