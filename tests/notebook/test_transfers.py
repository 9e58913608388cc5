"""%get and %put through the real SoS kernel."""

import pytest

VALUE = r"""{"text": "é\n'\"\\", "n": [1, 2.5, -float("inf"), None, True], (1, 2): {b"\0"}, "big": 2**70}"""


@pytest.fixture
def notebook(open_notebook):
    return open_notebook()


def test_plain_values_go_every_way_and_are_never_echoed(notebook):
    notebook.run("SoS", f"a = {VALUE}")
    notebook.run("Python3", f"%put b --to K8sTrain\nb = c = {VALUE}")
    sent = notebook.run("K8sTrain", f"%get a\n%get c --from Python3\n%put d\nassert a == b == c == {VALUE}\nd = e = a")
    notebook.run("SoS", "%get e --from K8sTrain\nassert d == e == a\nassert 'b' not in dir() and 'c' not in dir()")
    notebook.run("K8sTrain", "%put d --to Python3")
    back = notebook.run("Python3", "%get e --from K8sTrain --as f\nassert repr(d) == repr(f) == repr(b)")
    assert sent.stderr == back.stderr == ""
    assert str(2**70) not in str([message["content"] for message in sent.messages + back.messages])


def test_a_failed_get_refuses_the_cell_and_leaves_no_old_value(notebook):
    notebook.run("SoS", "lr = 'SoS has one too'")
    notebook.run(
        "Python3", "from pathlib import Path\nimport numpy\nlr, table, home = 0.1, numpy.zeros(3), Path.home()"
    )
    notebook.run("K8sTrain", "%get lr --from Python3\nassert lr == 0.1")
    notebook.run("Python3", "del lr")
    for line, advice in {
        "%get lr --from Python3": "Python3 gave no variable lr",
        "%get table": "add --from",
        "%get table --from Python3": "table cannot travel: it is a value of type ndarray",
        "%get home --from Python3": "home folder",
        "%get table, home --from Python3": "Separate names with spaces",
    }.items():
        refused = notebook.fail("K8sTrain", f"{line}\nprint('ran')")
        assert advice in refused.error
        assert refused.stdout == ""
    assert notebook.fail("K8sTrain", "lr").reply["ename"] == "NameError"
    assert notebook.run("SoS", "print(lr)").stdout == "SoS has one too\n"


def test_a_value_that_cannot_leave_is_unset_in_the_target(r_kernel, add_kernel, open_notebook):
    add_kernel("ir", r_kernel)
    notebook = open_notebook()
    notebook.run("K8sTrain", "model, score = object(), 0.5")
    for kernel, assignment, check in (
        ("SoS", "model = 1", "print('model' in dir(), score)"),
        ("Python3", "model = 1", "print('model' in dir(), score)"),
        ("R", "model <- 1", "cat(ifelse(exists('model'), 'True', 'False'), score)"),
    ):
        notebook.run(kernel, assignment)
        result = notebook.run(kernel, f"%get model score --from K8sTrain\n{check}")
        assert result.stdout.strip() == "False 0.5"
        assert "model cannot leave K8sTrain: it is a value of type object" in result.stderr


def test_values_come_from_r(r_kernel, add_kernel, open_notebook):
    add_kernel("ir", r_kernel)
    notebook = open_notebook()
    notebook.run("R", "learning.rate <- 0.5; sizes <- c(1, 2)")
    result = notebook.run("K8sTrain", "%get learning.rate sizes --from R\nprint(learning_rate, sizes)")
    assert result.stdout == "0.5 [1, 2]\n"

    notebook.run("R", "split <- list(name = factor('a'))")
    for name in ("data", "split"):  # R's own function, and a value that holds a factor
        assert f"R gave no value for {name}" in notebook.fail("K8sTrain", f"%get {name} --from R\npass").error
    refused = notebook.attempt("R", "%put sizes --to K8sTrain\nsizes <- NA_real_")
    assert "R gave no variable sizes" in refused.error + refused.stderr
    assert notebook.fail("K8sTrain", "sizes").reply["ename"] == "NameError"


def test_put_after_a_failed_run_does_not_export_the_last_run_s_value(notebook):
    notebook.run("K8sTrain", "%put score\n%worker=1\nscore = 1")
    failed = notebook.fail("K8sTrain", "%put score\n%worker=1\n1 / 0\nscore = 2")
    assert "score cannot leave K8sTrain" in failed.stderr
    assert notebook.run("SoS", "print('score' in dir())").stdout == "False\n"
