"""The fuzzer's targets and their first inputs. tests/fuzz/run starts this."""

import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["sos_k8strain"]):
    from fuzz.invariants import check_cell, check_stream
    from support.frames import frame

    from sos_k8strain.cell.settings import COMMANDS, SETTINGS
    from sos_k8strain.runtime.protocol.wire import HELLO_LIMIT

CELLS = [
    *(f"%{setting.name}={setting.example}\n" for setting in SETTINGS),
    *(f"%{command} a # b\n" for command in COMMANDS),
    "\ufeff# a\r\n%worker = 2; CPUs: '500m' %resource=nvidia.com/gpu=2\r%environ=A=\u201cx;y\u201d\nx = (1\n% 2)\n",
    "%packages=a[b, c] >= 1, <2 -r ~/d\nif x:\n    !ls \\\n  -l\n%matplotlib inline\ns = '''\n%get\n'''\n",
]
STREAMS = [
    frame("hello", protocol=1, token="t", after=0).pack(),
    frame("output", b"text\n", values=[1.5, None, True, {"\u00e9": "\udc80"}]).pack() + frame("ack").pack(),
]


def header(data):
    check_cell(data.decode(errors="ignore"))


def frames(data):
    """The first byte says how long the pieces are."""
    if data:
        check_stream(data[1:], range(0, len(data), data[0] + 1), HELLO_LIMIT)


TARGETS = {
    "header": (header, [cell.encode() for cell in CELLS]),
    "frames": (frames, [b"\x02" + stream for stream in STREAMS]),
}

if __name__ == "__main__":
    name, corpus, *options = sys.argv[1:]
    target, seeds = TARGETS[name]
    for number, seed in enumerate(seeds):
        Path(corpus, f"seed-{number}").write_bytes(seed)
    atheris.Setup([sys.argv[0], corpus, *options], target)
    atheris.Fuzz()
