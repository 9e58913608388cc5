"""The code that we give R to run, whatever the value. The other tests of R run it through the class here."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from support.values import repeatable

from sos_k8strain.language.r import reader, writer
from sos_k8strain.runtime.codec import CodecError


class R:
    """Each call is one process of real R."""

    def __init__(self, kernel, locale="C.UTF-8", **environ):
        self._command = [kernel["argv"][0], "--no-echo", "--no-save", "-e"]
        self._environ = {**os.environ, "LC_ALL": locale, **environ}

    def run(self, *lines):
        Path("test.R").write_text("\n".join(lines) + "\n", encoding="utf-8")
        # Parsed whole, with visible values printed, as IRkernel does it.
        command = [*self._command, "source('test.R', print.eval = TRUE)"]
        done = subprocess.run(command, capture_output=True, text=True, env=self._environ)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    def given(self, values, *lines):
        return self.run(*(writer.program(name, value, new_folder()) for name, value in values.items()), *lines)

    def fetch(self, expressions, *setup):
        """A refusal stands in the place of its value."""
        folders = [new_folder() for _ in expressions]
        assert self.run(*setup, *map(reader.program, expressions, folders)) == ""
        return [_value_or_refusal(folder) for folder in folders]

    def round_trip(self, values):
        names = [f"x{index}" for index in range(len(values))]
        return self.fetch(names, *map(writer.program, names, values, [new_folder() for _ in values]))


def _value_or_refusal(folder):
    try:
        return reader.read(folder)
    except CodecError as refusal:
        return refusal


def new_folder():
    return Path(tempfile.mkdtemp(prefix='é "it\'s" \\ %s\n'))


def examples(strategy):
    found = []
    repeatable(given(strategy)(lambda value: found.append(value)))()
    return found


@pytest.mark.parametrize("locale", ["C.UTF-8", "C"])
def test_any_name_is_bound_and_found_again(r_kernel, locale):
    names = ["by_rank.loss", "_x", "if", "a b", 'q"`\\', "é"]
    programs = [writer.program(name, index, new_folder()) for index, name in enumerate(names)]
    assert R(r_kernel, locale).fetch(names, *programs) == list(range(len(names)))


def test_shadowed_names_do_no_harm_and_none_are_left_behind(r_kernel):
    shadowed = ["assign", "c", "eval", "lapply", "list", "names", "plain", "readRDS", "result", "rm", "t"]
    folder = new_folder()
    printed = R(r_kernel).run(
        *(f"{name} <- function(...) stop('shadowed')" for name in shadowed),
        "options(warn = 2)",
        writer.program("x", {"a": [1, 2]}, new_folder()),
        writer.program("y", 1, new_folder()),
        writer.removal("y"),
        writer.removal("never_set"),
        reader.program("{print(1); message(2); warning(3); z <- x}", folder),
        "cat(ls(all.names = TRUE))",
    )
    assert printed.split() == [*shadowed, "x"]
    assert reader.read(folder) == {"a": [1, 2]}


def test_a_failure_in_r_leaves_no_old_value(r_kernel):
    folder = new_folder()
    program = writer.program("x", 2, folder)
    for file in folder.iterdir():
        file.unlink()
    assert R(r_kernel).run("x <- 1", f"try({{{program}}}, silent = TRUE)", "cat(exists('x'))") == "FALSE"


def test_a_file_that_is_absent_or_cut_short_is_refused(r_kernel):
    folder = new_folder()
    program = reader.program("list(a = 1:3, b = 'text')", folder)
    with pytest.raises(CodecError, match="did not save"):
        reader.read(folder)
    R(r_kernel).run(program)
    [file] = folder.glob("*.rds")
    data = file.read_bytes()
    for size in range(len(data)):
        file.write_bytes(data[:size])
        with pytest.raises(CodecError, match="unfinished"):
            reader.read(folder)
