"""What each framework makes of a header, and how other packages' frameworks are found."""

import json
import re

import pytest
from support import plugins
from support.outside import ROOT
from support.specs import plans, spec_of

from sos_k8strain.core.errors import CellError
from sos_k8strain.frameworks import FRAMEWORKS


def test_tf_config_names_each_rank_once_and_the_evaluator_only_to_itself():
    ranks = plans("%framework=tensorflow\n%evaluator=1\n%ps=1\n%worker=1;%nproc=2\n%chief=1")
    configs = [json.loads(rank.environ["TF_CONFIG"]) for rank in ranks]
    tasks = [("chief", 0), ("worker", 0), ("worker", 1), ("ps", 0), ("evaluator", 0)]
    assert [tuple(config["task"].values()) for config in configs] == tasks
    cluster = {
        "chief": ["chief-0.test:20002"],
        "worker": ["worker-0.test:20001", "worker-0.test:20002"],
        "ps": ["ps-0.test:20001"],
    }
    assert [config["cluster"] for config in configs[:4]] == [cluster] * 4
    assert configs[4]["cluster"] == {**cluster, "evaluator": ["evaluator-0.test:20001"]}
    assert [rank.rank_role.waits for rank in ranks] == [True, True, True, False, True]


def test_pods_of_one_address_get_different_ports():
    ranks = plans("%framework=tensorflow;%worker=3", address="::1")
    workers = json.loads(ranks[0].environ["TF_CONFIG"])["cluster"]["worker"]
    assert workers == ["[::1]:20002", "[::1]:20003", "[::1]:20004"]
    assert {rank.liveness_address[1] for rank in ranks} == {20005, 20006, 20007}


def test_xgboost_s_tasks_sort_as_text_in_rank_order():
    tasks = [rank.environ["DMLC_TASK_ID"] for rank in plans("%framework=xgboost;%worker=11")]
    assert tasks == sorted(set(tasks))


def test_gpus():
    assert spec_of("%framework=jax;%gpu=4").world_size == 4
    shares = [rank.defaults["JAX_LOCAL_DEVICE_IDS"] for rank in plans("%framework=jax;%gpu=4;%nproc=2")]
    assert shares == ["0,1", "2,3"]
    spec = spec_of("%framework=tensorflow;%gpu=4")
    assert (spec.world_size, spec.default_image) == (1, spec_of("%framework=tensorflow").default_image + "-gpu")


@pytest.mark.parametrize(
    ("header", "pods"),
    [
        ("%framework=mxnet;%worker=2", ["worker-0", "worker-1", "ps-0"]),
        ("%framework=mxnet;%ps=0", ["worker-0"]),
        ("%framework=mars", ["master-0", "worker-0"]),
    ],
)
def test_implied_roles(header, pods):
    assert [rank.pod for rank in plans(header)] == pods


@pytest.mark.parametrize(
    ("header", "words"),
    [
        ("%framework=tensorflow;%master=1", "tensorflow has no master role. It has chief, worker, ps and evaluator."),
        ("%framework=jax;%ps=1", "jax has no ps role"),
        ("%framework=mars;%chief=1", "mars has no chief role"),
        ("%framework=tensorflow;%ps=1", "no rank would run cells. Add %chief=1 or %worker=1."),
        ("%framework=mars;%master=0", "Add %master=1."),
    ],
)
def test_roles_that_cannot_work(header, words):
    with pytest.raises(CellError) as caught:
        spec_of(header)
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import missing", "No module named 'missing'"),
        ("MINE = 1", "not a Framework"),
        ("MINE = Framework('other', ('worker',), 'x', vars)", "it calls itself other"),
        ("MINE = Framework('mine', ('worker', 'driver'), 'x', vars)", "its roles must"),
        ("MINE = Framework('mine', ('worker',), 'x', vars, servers={'ps': Server()})", "ps is not among its roles"),
        ("MINE = Framework('mine', ('worker',), 'x', lambda seat: 1 / 0)", "cannot give rank 0 its variables"),
    ],
)
def test_a_broken_framework_spoils_no_other(tmp_path, source, words):
    table = "[sos_k8strain.frameworks]\nmine = plugin:MINE\npytorch = plugin:MINE"
    with plugins.installed(tmp_path / "site", "plugin", f"from sos_k8strain.frameworks import *\n{source}", table):
        assert list(FRAMEWORKS)[-2:] == ["mars", "mine"]
        assert plans("%framework=pytorch")[0].environ["GROUP_RANK"] == "0"
        with pytest.raises(CellError, match=words):
            plans("%framework=mine")


def test_the_docs_have_each_framework_s_roles_images_and_packages():
    rows = (ROOT / "docs/guides/frameworks.md").read_text().splitlines()
    for name, framework in FRAMEWORKS.items():
        (row,) = (row for row in rows if row.startswith(f"| `{name}` |"))
        image = "python:3.N-slim" if framework.image == FRAMEWORKS["python"].image else framework.image
        quoted = filter(None, [image, framework.gpu_image, *framework.packages.values()])
        assert [each for each in (*framework.roles, *(f"`{each}`" for each in quoted)) if each not in row] == []


def test_the_session_and_the_back_ends_name_no_framework():
    names = [name for name in FRAMEWORKS if name != "python"]
    for path in (*ROOT.glob("sos_k8strain/session/**/*.py"), *ROOT.glob("sos_k8strain/backends/**/*.py")):
        assert not set(re.findall(r"[a-z]+", path.read_text().lower())) & set(names), path
