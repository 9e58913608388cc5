from pathlib import Path

from sos_k8strain.runtime.rank.saving import SAVED_EACH, SAVED_IN_ALL, save_values


def test_saved_values_are_bounded_and_numbers_come_first():
    namespace = {"accuracy": 0.9, "big": "x" * SAVED_EACH, "model": object(), "__name__": "__main__"}
    saved = save_values(namespace | {f"text{index}": "x" * 60_000 for index in range(40)})
    assert {"accuracy", "text39"} <= saved.keys()
    assert not {"big", "model", "__name__", "text0"} & saved.keys()
    assert sum(len(encoded.data) for encoded in saved.values()) <= SAVED_IN_ALL


def test_a_saved_path_remembers_where_it_pointed(project):
    assert save_values({"file": Path("a")})["file"].paths == {"a": str(project / "a")}
