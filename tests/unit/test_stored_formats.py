"""What a run leaves for later kernels. The samples are format 1, which every later release must still read."""

import json
import os
import zlib
from base64 import b64decode

import pytest

from sos_k8strain.core.dataset import Location, Mount
from sos_k8strain.core.errors import DataError
from sos_k8strain.core.home import state_folder
from sos_k8strain.core.record import RunRecord
from sos_k8strain.core.spec import Output
from sos_k8strain.data.mounts import Mounts
from sos_k8strain.runtime.protocol import exit_record
from sos_k8strain.runtime.protocol.events import Done
from sos_k8strain.runtime.protocol.events import Output as OutputEvent
from sos_k8strain.runtime.protocol.run_status import RunStatus

RECORD = {
    "format": 1,
    "name": "run-abc",
    "attempt": 0,
    "framework": "pytorch",
    "roles": [{"name": "worker", "count": 2, "nproc": 1, "resources": {}}],
    "image": "a",
    "owner": "a@b",
    "folder": "/a",
    "started": 1.5,
    "idle": 60.0,
    "stay_warm": True,
    "output": {"path": "a", "claim": "work"},
}
EXIT_RECORD = [
    "#k8strain-events EZidAQRUiAqL2rqcmDisO3rOgZlz+JZEIoR0izhvBGKmMEm47O/NEJPL6NUa26NcqVz4eYxlw"
    "J+uiwL4L2+3cOKJN02yu6vqcfcNFIOJTr0AC5LApnc+1A3BsV59H/Y=\n",
    '#k8strain {"format": 1, "run": "run-abc", "status": "succeeded", "since": 0}\n',
]


def test_a_record_of_format_1():
    record = RunRecord.from_json(json.dumps(RECORD))
    assert (record.pods, record.output) == (["worker-0", "worker-1"], Output("a", "work"))
    assert json.loads(record.to_json()) == RECORD


@pytest.mark.parametrize(
    "change",
    [
        {"format": 2},
        {"name": "../out"},
        {"roles": []},
        {"roles": [{"name": "../a", "count": 1, "nproc": 1}]},
        {"idle": []},
        {"started": float("nan")},
    ],
)
def test_a_record_that_is_not_sound_is_passed_over(change):
    assert RunRecord.from_json(json.dumps(RECORD | change)) is None


def test_an_exit_record_of_format_1_opens_only_with_its_key():
    state, events = exit_record.read(EXIT_RECORD, "key")
    assert (state.status, events) == ("succeeded", [OutputEvent(body=b"hello\n", seq=1)])
    assert exit_record.read(EXIT_RECORD, "another").events == []
    assert exit_record.read([f"[worker-0] {line}" for line in EXIT_RECORD], "key") is None
    assert exit_record.read([*EXIT_RECORD, exit_record.mark(exit_record.RunStart(run="later"))], "key") is None
    with pytest.raises(zlib.error):
        zlib.decompress(b64decode(EXIT_RECORD[0].split()[1])[48:])


def test_an_exit_record_drops_the_oldest_events_to_fit_and_never_the_endings():
    events = [OutputEvent(body=os.urandom(1 << 19), seq=seq).pack() for seq in range(1, 17)]
    text = exit_record.write(RunStatus(status="failed"), events, [Done(seq=17).pack()], "key")
    assert len(text) < 3 << 20
    assert [event.seq for event in exit_record.read(text.splitlines(), "key").events] == [15, 16, 17]


MOUNTS = """{"format": 1, "folder": "/work", "mounts": {
  "train": {"uri": "s3://sets/a b#1", "cache": "fluid", "endpoint": "http://minio.data.svc:9000", "region": "eu",
            "secret": "keys", "read_only": true, "size": "1Ti", "replicas": 2, "site": ["prod", "team-a"]},
  "pages": {"uri": "https://host/a%20b?x=1", "pinned": true}}}"""


def test_mounts_of_format_1_open_whole_and_a_later_format_is_left_alone(project):
    mounts = Mounts([project])
    mounts.add(Mount("new", Location("file", "", "data")))
    (path,) = (state_folder() / "mounts").glob("*.json")
    path.write_text(MOUNTS)
    mounts.add(Mount("new", Location("file", "", "data")))
    options = {"region": "eu", "secret": "keys", "read_only": True, "size": "1Ti", "replicas": 2}
    train = Mount(
        "train",
        Location("s3", "sets", "a b#1"),
        "fluid",
        "http://minio.data.svc:9000",
        site=("prod", "team-a"),
        **options,
    )
    assert list(mounts.all().values())[:2] == [
        train,
        Mount("pages", Location("https", "host", "a b", "x=1"), pinned=True),
    ]

    for text, advice in ((MOUNTS.replace(": 1,", ": 2,"), "Upgrade"), (MOUNTS[:50], "Fix the file")):
        path.write_text(text)
        with pytest.raises(DataError, match=advice):
            mounts.add(train)
        assert path.read_text() == text
