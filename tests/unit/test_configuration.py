import pytest
import yaml
from support.outside import ROOT
from support.specs import spec_of

from sos_k8strain.cell.settings import SETTINGS
from sos_k8strain.core.errors import CellError
from sos_k8strain.core.spec import Role, Volume


@pytest.fixture
def file(project):
    return project / "k8strain.toml"


def test_each_source_beats_the_one_before(tmp_path, file, monkeypatch):
    monkeypatch.setenv("K8STRAIN_HOME", str(tmp_path))
    (tmp_path / "config.toml").write_text('name="home"\nimage="home"\ncontext="home"\nnamespace="home"')
    file.write_text('image="project"\ncontext="project"\nnamespace="project"')
    monkeypatch.setenv("K8STRAIN_CONTEXT", "variable")
    monkeypatch.setenv("K8STRAIN_NAMESPACE", "variable")
    spec = spec_of("%namespace=header")
    assert (spec.name, spec.image, spec.context, spec.namespace) == ("home", "project", "variable", "header")


def test_the_nearest_file_above_applies(project, file):
    (project.parent / "k8strain.toml").write_text("worker = 3\nname = 'above'")
    assert spec_of().world_size == 3
    file.write_text("worker = 2")
    assert (spec_of().world_size, spec_of().name) == (2, "run")


def test_tables_and_lists(file):
    file.write_text(
        """version = 1
        cpu = 0.5
        secret = ["a", "b"]
        volume = { data = "/data" }
        nodeSelector = { topology.io = "x" }
        [environ]
        SEED = 1
        FAST = true
        NAME = "x"
        [worker]
        count = 2
        cpu = 4
        memory = "1Gi"
        """
    )
    spec = spec_of("%master=1\n%memory=2Gi\n%environ=SEED=2")
    assert spec.roles == (
        Role("master", 1, 1, {"cpu": "500m", "memory": "2Gi"}),
        Role("worker", 2, 1, {"cpu": "4", "memory": "2Gi"}),
    )
    assert spec.environ == {"SEED": "2", "FAST": "true", "NAME": "x"}
    assert (spec.secrets, spec.node_selector) == (("a", "b"), {"topology.io": "x"})
    assert spec.volumes == (Volume("data", "/data", False),)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(file, encoding):
    file.write_bytes('Name = "größe"\r\nWorkers = "2"\r\n'.encode(encoding))
    assert (spec_of().name, spec_of().world_size) == ("größe", 2)


def test_variables(monkeypatch):
    monkeypatch.setenv("K8STRAIN_NODE_SELECTOR", "a=b,c=d")
    monkeypatch.setenv("K8STRAIN_ENVIRON", "A=1; B='x;y'")
    monkeypatch.setenv("K8STRAIN_BACKEND", "")
    monkeypatch.setenv("K8STRAIN_SERVICE_HOST", "set by Kubernetes")
    spec = spec_of()
    assert (spec.node_selector, spec.environ, spec.backend) == ({"a": "b", "c": "d"}, {"A": "1", "B": "x;y"}, "local")
    monkeypatch.setenv("K8STRAIN_BAKEND", "kubernetes")
    with pytest.raises(CellError, match="Did you mean K8STRAIN_BACKEND"):
        spec_of()


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        (b"backend = kubernetes", "line 1"),
        ("name =\u00a0'a'".encode(), "no-break spaces"),
        (b"namspace = 'a'", "Did you mean namespace?"),
        (b"worker = [1, 2]", "needs one value"),
        (b"idle = 30", "with its unit"),
        (b"version = 2", "Upgrade sos-k8strain"),
        (b"\nname = '\xe9'", "line 2 is not UTF-8"),
        (b"[worker]\nimage = 'a'", "above the first [table]"),
        (b"[environ]\nSEED = 1\nbackend = 'kubernetes'", "backend is under [environ]"),
        (b"[podTemplate]\ntolerations = []", "[podTemplate.spec]"),
        (b"[podTemplate.spec.containers]\nimage = 'a'", "double brackets"),
    ],
)
def test_a_mistake_names_the_file(file, content, advice):
    file.write_bytes(content)
    with pytest.raises(CellError) as caught:
        spec_of()
    assert str(caught.value).startswith(str(file))
    assert advice in str(caught.value)


def test_a_variable_stays_one_when_a_later_release_adds_a_setting_of_its_name(file):
    first = yaml.safe_load((ROOT / "tests/compatibility/releases/0.1.0.yaml").read_text())["settings"]
    added = {each.name: "1" for each in SETTINGS if f"%{each.name}" not in first}
    file.write_text("[environ]\n" + "".join(f"{name} = 1\n" for name in added))
    assert spec_of().environ == added != {}
