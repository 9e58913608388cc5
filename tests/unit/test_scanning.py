import os
from pathlib import Path

import pytest

from sos_k8strain.core.errors import TransferError
from sos_k8strain.session.transfer.scanning import PATH_LIMIT, SIZE_LIMIT, scan_all


def test_links_are_followed_and_dotfiles_pipes_and_loops_stay_behind(project):
    data = project / "data"
    (data / ".git").mkdir(parents=True)
    (project / "real").write_text("abc")
    (data / "link").symlink_to(project / "real")
    (data / "loop").symlink_to(data)
    (data / "dangling").symlink_to(project / "nothing")
    os.mkfifo(data / "pipe")
    assert [entry[:2] for entry in scan_all({"d": data}, "x")["d"].entries] == [("data", None), ("data/link", 3)]


@pytest.mark.parametrize("path", [Path.home, lambda: Path.home().parent, lambda: Path("/")])
def test_a_home_or_root_folder_is_refused(path):
    with pytest.raises(TransferError, match=r"data cannot be sent: .* home folder"):
        scan_all({"d": path()}, "data")


def test_too_much_is_refused_with_the_alternative(project):
    with open(project / "big", "wb") as file:
        file.truncate(SIZE_LIMIT + 1)
    with pytest.raises(TransferError, match=r"over 1\.0 GiB.*%data mount"):
        scan_all({"d": project}, "data")


def test_a_long_list_of_files_is_refused(project):
    paths = {str(number): project / str(number) for number in range(PATH_LIMIT + 1)}
    for path in paths.values():
        path.touch()
    with pytest.raises(TransferError, match="Send their folder"):
        scan_all(paths, "files")
