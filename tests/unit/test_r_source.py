"""R itself reads what we write, and prints it back in a form that loses nothing."""

import math
import os
import struct
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.values import repeatable

from sos_k8strain.language import r_source
from sos_k8strain.runtime.codec import CodecError


@pytest.fixture
def in_r(r_kernel, project):
    def run(values, code, locale="C.UTF-8"):
        program = r_source.program({name: r_source.expression(value) for name, value in values.items()}, [])
        (project / "test.R").write_text(f"{program}\n{code}\n")
        # Parsed whole, as IRkernel does it.
        command = [r_kernel["argv"][0], "--no-echo", "--no-save", "-e", "eval(parse('test.R'))"]
        done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "LC_ALL": locale})
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def examples(strategy):
    found = []
    repeatable(given(strategy)(lambda value: found.append(value)))()
    return found


def test_doubles_arrive_bit_for_bit(in_r):
    numbers = [*examples(st.floats(allow_nan=False)), 5e-324, 2.2250738585072014e-308, 0.1, -0.0, -math.inf]
    printed = in_r({"x": numbers}, 'cat(writeBin(x, raw(), endian = "big"), sep = "")')
    assert printed == struct.pack(f">{len(numbers)}d", *numbers).hex()


@pytest.mark.parametrize("locale", ["C.UTF-8", "C"])
def test_strings_arrive_byte_for_byte(in_r, locale):
    texts = [*examples(st.text(st.characters(codec="utf-8", min_codepoint=1))), '"); stop("\\', "é" * 20_000]
    printed = in_r({"x": texts}, 'for (s in x) cat(nchar(s), ":", charToRaw(s), "\\n", sep = "")', locale)
    assert printed.splitlines() == [f"{len(text)}:{text.encode().hex()}" for text in texts]


def test_containers_keep_their_shape(in_r):
    cases = {
        "c(1L, NA, 3L)": [1, None, 3],
        "c(1, 2.5)": (1, 2.5),
        'list(1L, "a", TRUE)': [1, "a", True],
        "list()": [],
        "list(1:2, 3L)": [[1, 2], [3]],
        'list(list(`val/acc` = 0.5, `if` = NULL), list(`1` = "x"))': [{"val/acc": 0.5, "if": None}, {1: "x"}],
        "as.raw(c(0, 255))": b"\0\xff",
        "2^40": 2**40,
        "NaN": math.nan,
        "1+2i": 1 + 2j,
        "NULL": None,
    }
    values = {f"_{index}": value for index, value in enumerate(cases.values())}
    checks = "\n".join(f'cat(identical(`{name}`, {r}), "")' for name, r in zip(values, cases, strict=True))
    assert dict(zip(cases, in_r(values, checks).split(), strict=True)) == dict.fromkeys(cases, "TRUE")


def test_the_deepest_value_that_we_allow_is_one_that_r_reads(in_r):
    value = "é"
    for _ in range(15):
        value = {"k": value}
    assert in_r({"x": value}, "cat(nchar(unlist(x)))") == "1"
    with pytest.raises(CodecError, match="nested"):
        r_source.expression([value])


@pytest.mark.parametrize("value", [2**53 + 1, pytest.param(10**400, id="long"), "a\0b", "\udc80"])
def test_what_r_would_change_is_refused(value):
    with pytest.raises(CodecError, match="Convert it"):
        r_source.expression(value)
