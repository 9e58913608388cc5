import pytest
from support.specs import spec_of

from sos_k8strain.core.errors import CellError
from sos_k8strain.history.curves import joined
from sos_k8strain.history.location import HistoryLocation
from sos_k8strain.history.redaction import Redactor
from sos_k8strain.session.supervised.portable import portable_history


@pytest.mark.parametrize(
    "text",
    [
        'os.environ["HF_TOKEN"] = "KEY"',
        "{'password': 'KEY'}",
        "client(aws_secret_access_key='KEY')",
        "export WANDB_API_KEY=KEY",
        'wandb.login(key="KEY")',
        "pip install git+https://me:KEY@example.test/a",
        "https://example.test/a?X-Amz-Signature=KEY&b=1",
        "Authorization: Bearer KEY",
    ],
)
def test_what_looks_like_a_key_is_hidden(text):
    assert Redactor()(
        text.replace("KEY", "a1b2c3d4e5f6g7h8").replace("API_a1b2c3d4e5f6g7h8", "API_KEY")
    ) == text.replace("KEY", "<hidden>").replace("API_<hidden>", "API_KEY")


@pytest.mark.parametrize(
    "text",
    [
        'tokenizer = "bert-base-uncased"',
        'pad_token="[PAD]"',
        "max_tokens=1000000 token_loss=0.123456",
        'sorted(rows, key="validation")',
        'token = os.environ["HF_TOKEN"]',
        "login(token=my_token)",
        "http://example.test:8080/a@b",
    ],
)
def test_ordinary_code_and_output_stay(text):
    assert Redactor()(text) == text


@pytest.mark.parametrize(
    ("typed", "shown", "is_portable"),
    [
        ("postgres://me:p#w@db/runs?sslmode=require", "postgresql://db/runs", True),
        ("MariaDB://me@db:3306/runs", "mysql://db:3306/runs", True),
        ("postgresql+psycopg2://me:pw@localhost/runs", "postgresql+psycopg2://localhost/runs", False),
        ("postgresql:///runs", "postgresql:///runs", False),
        ("sqlite:////data/my runs.db", "/data/my runs.db", False),
        ("/home/me@corp.test/runs.db", "/home/me@corp.test/runs.db", False),
    ],
)
def test_a_database_is_named_as_people_write_it(typed, shown, is_portable):
    spec = spec_of(f'%history="{typed}"')
    assert (str(HistoryLocation.of(spec)), bool(portable_history(spec))) == (shown, is_portable)


@pytest.mark.parametrize(
    ("text", "stored"),
    [
        ("it is hush-of", "it is <hidden>"),
        ("hush-o hush-of-\n[... shortened ...]\n-a-key, then", "hush-o <hidden>\n[... shortened ...]\n<hidden>, then"),
        ("hush-of-another\nnot of-a-key\nhush", "hush-of-another\nnot of-a-key\nhush"),
    ],
)
def test_what_a_cut_left_of_a_key_is_hidden(text, stored):
    assert Redactor(["hush-of-a-key"])(text) == stored


def test_a_private_key_is_hidden_behind_ranks_labels():
    lines = ("-----BEGIN PRIVATE KEY-----", "hush", "-----END PRIVATE KEY-----")
    assert "hush" not in Redactor()("".join(f"[worker-0] {line}\n" for line in lines))


def test_a_relative_file_is_refused_because_kernels_change_folders():
    with pytest.raises(CellError, match="a file's absolute path"):
        spec_of("%history=runs.db")


def stored(axis, *places):
    return [["loss", axis, [[0, 1.0, [[place, 1.0] for place in places]]]]]


def test_curves_go_on_across_cells_unless_they_count_from_the_start_again():
    cells = [(1, 0, stored("step", 0, 1)), (2, 5, stored("step", 2, 3)), (3, 9, stored("step", 0, 1))]
    assert [(each.name, [x for x, _ in each.lines[0].points]) for each in joined(cells)] == [
        ("loss", [0, 1, 2, 3]),
        ("loss (cell 3)", [0, 1]),
    ]
    (curve,) = joined((cell, 100 * cell, stored("seconds", *range(100))) for cell in range(50))
    points = curve.lines[0].points
    assert (len(points) <= 500, points[0][0] < 100, points[-1][0]) == (True, True, 4999)
