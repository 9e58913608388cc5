import pytest

from sos_k8strain.core.job_status import PHASES
from sos_k8strain.kube.api import ApiError
from sos_k8strain.operator.metrics import MAX_NAMESPACES, Metrics


def refuse():
    raise ApiError("The cluster is away.", None)


def test_namespaces_are_bounded_and_every_resource_counts():
    rows = [{"Namespace": f"team-{n}", "Phase": None, "Restarts": 1} for n in range(1000)]
    found = {family.name: family.samples for family in Metrics(lambda: rows).registry.collect()}
    assert len(found["k8strain_trainingjobs"]) == (MAX_NAMESPACES + 1) * len(PHASES)
    for name in ("k8strain_trainingjobs", "k8strain_trainingjob_restarts"):
        assert sum(sample.value for sample in found[name]) == 1000


def test_failures_are_counted_and_no_count_is_made_up():
    metrics = Metrics(refuse)
    assert metrics.measured(lambda: 3.0) == 3.0
    with pytest.raises(ApiError):
        metrics.measured(refuse)
    names = ("looks_total", "look_errors_total", "look_duration_seconds_count", "listing_success")
    assert [metrics.registry.get_sample_value(f"k8strain_operator_{name}") for name in names] == [2, 1, 2, 0]
    assert "k8strain_trainingjobs" not in [family.name for family in metrics.registry.collect()]
