import pytest

from sos_k8strain.session.transfer.atomic import PendingFolders, write_whole


def arrive(folder, then):
    with PendingFolders([folder]) as arrival:
        arrival.place_for(folder).mkdir()
        assert write_whole(arrival.place_for(folder / "weights"), iter([b"1"]), 10**9)
        assert not folder.exists()
        then(arrival)


def test_a_new_folder_appears_whole_or_not_at_all(project):
    with pytest.raises(ZeroDivisionError):
        arrive(project / "cut", lambda _: 1 / 0)
    arrive(project / "changing", lambda arrival: arrival.show(but=[project / "changing"]))
    arrive(project / "whole", lambda arrival: arrival.show(but=[]))
    assert [str(path.relative_to(project)) for path in sorted(project.rglob("*"))] == ["whole", "whole/weights"]
    assert (project / "whole/weights").stat().st_mtime == 1
