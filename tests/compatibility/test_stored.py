"""What one version stored opens whole in another: the history, mounts, configuration, pickles and code."""

import contextlib
import csv
import json

import pytest
import yaml
from compatibility.versions import CURRENT, RELEASES
from support.dashboard import Dashboard

pytestmark = pytest.mark.slow

TRAINING = """import k8strain
for step in range(3):
    print("step", step, "é")
    k8strain.log(step=step, loss=rate / 2**step + k8strain.rank)
accuracy = 0.75"""
FAILING = "raise ValueError('no luck')"
MOUNT_FIELDS = {
    "cache": "fluid",
    "endpoint": "http://127.0.0.1:9000",
    "region": "eu-west-1",
    "profile": "research",
    "secret": "bucket-credentials",
    "anonymous": True,
    "user": "trainer",
    "alluxio": "http://127.0.0.1:39999",
    "read_only": True,
    "size": "1Ti",
    "replicas": 2,
    "pinned": True,
    "site": ("prod", "team-a"),
}
MOUNTED_URIS = [
    *("s3://sets/a b#1", "gs://sets/a", "az://box@account/a", "https://127.0.0.1/a%20b?x=1", "pvc://work/a"),
    *(f"{scheme}://127.0.0.1/a" for scheme in ("http", "webhdfs", "swebhdfs", "hdfs", "alluxio", "nfs")),
]
CONFIGURATION = """
version = 1
backend = "operator"
namespace = "team-a"
framework = "pytorch"
image = "k8strain.test/torch:1"
idle = "2h"
retries = 3
secret = ["wandb"]
volume = ["datasets:/data:ro"]

[worker]
count = 2
gpu = 1
memory = "16Gi"

[podTemplate.spec]
tolerations = [{ key = "nvidia.com/gpu", operator = "Exists" }]
"""


def test_a_history(versions, project):
    writer, reader = versions
    with writer.kernel() as kernel:
        kernel.give(rate=0.5)
        trained = kernel.start(f"%worker=2;%name=trained;%idle=1h;%environ=SEED=7\n{TRAINING}")
        kernel.run("print('second cell')")
        kernel.fail(f"%worker=1;%name=failed\n{FAILING}")
    with writer.kernel() as kernel:
        as_written, table = json.loads(kernel.run("%runs --json")), kernel.take("run_history")

    with reader.kernel() as kernel:
        failed, run = as_read = json.loads(kernel.run("%runs --json"))
        read_table = kernel.take("run_history")
        log = kernel.run(f"%logs {trained} --rank 1")
        found = json.loads(kernel.run("%runs accuracy --json"))
        added = kernel.start("%worker=1\npass")
        assert [each["name"] for each in json.loads(kernel.run("%runs --json"))] == [added, failed["name"], trained]
    for written, read in zip(as_written, as_read, strict=True):
        assert all(read[field] == written[field] for field in read.keys() & written.keys())
    columns = table.columns.intersection(read_table.columns)
    assert read_table[columns].equals(table[columns])
    assert (run["name"], run["status"], run["cells"], run["ranks"]) == (trained, "succeeded", 2, 2)
    assert (run["backend"], run["framework"], run["folder"]) == ("local", "python", str(project))
    assert (run["inputs"], run["metrics"]) == ({"rate": 0.5}, {"step": 2, "loss": 0.125})
    assert (run["results"]["accuracy"], read_table["loss"][0]) == (0.75, 0.125)
    assert run["settings"] == {
        "framework": "python",
        "worker": {"count": 2, "nproc": 1},
        "idle": "3600s",
        "environ": {"SEED": "7"},
    }
    assert (failed["status"], failed["error"]) == ("failed", "ValueError: no luck")
    assert log.splitlines() == [*(f"[worker-1] step {step} é" for step in range(3)), "[worker-1] second cell"]
    assert [each["name"] for each in found] == [trained]

    with contextlib.closing(Dashboard(env=reader.environ)) as dashboard:
        page, failure = (dashboard.get(f"/run?name={name}") for name in (trained, failed["name"]))
        reports = csv.DictReader(dashboard.get(f"/metrics.csv?name={trained}").body.splitlines())
    assert " ".join(TRAINING.split()) in page.text
    assert "print('second cell')" in page.text
    assert "[1.5, 1.25, 1.125]" in page.body  # rank 1's curve
    assert f'File "cell-1.py", line 2, in <module> {FAILING}' in failure.text
    assert sorted((int(row["run_rank"]), int(row["step"]), float(row["loss"])) for row in reports) == [
        (rank, step, 0.5 / 2**step + rank) for rank in range(2) for step in range(3)
    ]


def test_mounts(versions, project):
    writer, reader = versions
    (project / "photos").mkdir()
    (project / "photos/label").write_text("cat")
    with writer.kernel() as kernel:
        kernel.run("%data mount photos ./photos --cache disk --read-only")
        for number, uri in enumerate(MOUNTED_URIS):
            kernel.store_mount(f"remote{number}", {"uri": uri, **MOUNT_FIELDS})

    with reader.kernel() as kernel:
        kernel.run("%data mount added ./added --create")  # which writes the others anew
        mounts = kernel.mounts()
        assert kernel.run("%worker=1\nprint((photos / 'label').read_text())") == "cat\n"
    for number, uri in enumerate(MOUNTED_URIS):
        stored = {"location": uri, **MOUNT_FIELDS}
        assert {field: mounts[f"remote{number}"][field] for field in stored} == stored
    photos = mounts["photos"]
    assert (photos["location"], photos["cache"], photos["read_only"]) == (str(project / "photos"), "disk", True)


def test_a_configuration(release, release_name, project):
    lines = RELEASES[release_name]["configuration keys"]
    with release.kernel() as old, CURRENT.kernel() as new:
        for text in (*lines, CONFIGURATION):
            (path := project / "k8strain.toml").write_text(text)
            assert new.configured(path) == old.configured(path)
        was, spec = (next(yaml.safe_load_all(each.run("%manifest\npass")))["spec"] for each in (old, new))
    del was["inputs"]  # a random name
    assert {field: spec[field] for field in was} == was
    assert (spec["framework"], spec["image"], spec["idle"]) == ("pytorch", "k8strain.test/torch:1", "7200s")
    assert (spec["retries"], spec["secret"], spec["volume"]) == (3, ["wandb"], ["datasets:/data:ro"])
    assert spec["worker"] == {"count": 2, "nproc": 1, "memory": "16Gi", "gpu": 1}
    assert spec["podTemplate"]["spec"] == {"tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}]}


def test_a_pickle_that_names_k8strain_and_the_shell_lines_in_a_training_job(versions, project):
    writer, reader = versions
    with writer.kernel() as kernel:
        kernel.run("%worker=1\nimport k8strain, pickle\nwith open('saved', 'wb') as f: pickle.dump(k8strain.log, f)")
        job = kernel.run("%manifest\n%backend=operator;%namespace=team\n!echo one\n%sh echo two\n%pip --version")
    code = next(yaml.safe_load_all(job))["spec"]["code"]
    assert b"_k8strain.public" in (project / "saved").read_bytes()
    assert code.count("_k8strain.shell") == 3

    with reader.kernel() as kernel:
        kernel.run("%worker=1\nimport pickle\nwith open('saved', 'rb') as f: pickle.load(f)(loss=0.25)")
        assert list(kernel.take("run_metrics")["loss"]) == [0.25]
        assert kernel.run(code).split()[:3] == ["one", "two", "pip"]
