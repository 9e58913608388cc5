"""The operator's Prometheus metrics. No label holds a resource's name, so their number stays small."""

import logging
import time
from collections import Counter as Tally
from collections.abc import Callable, Iterable, Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from sos_k8strain.core.errors import K8sTrainError
from sos_k8strain.core.job_status import PENDING, PHASES
from sos_k8strain.core.json_object import Json

MAX_NAMESPACES = 200
_OTHERS = "_other"  # no namespace can have this name
_FRESH_SECONDS = 5.0  # so that scrapes, which anyone can send, do not load the API server
_DURATION_BUCKETS = (0.025, 0.1, 0.25, 1, 2.5, 10, 30)
_log = logging.getLogger(__name__)


class Metrics:
    def __init__(self, rows: Callable[[], Iterable[Json]]) -> None:
        """`rows` lists every TrainingJob's Namespace, Phase and Restarts."""
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(_JobCollector(rows))
        self._reconciles = Counter("k8strain_operator_looks", "Reconciliations of a TrainingJob.", registry=registry)
        self._errors = Counter("k8strain_operator_look_errors", "Reconciliations that failed.", registry=registry)
        self._seconds = Histogram(
            "k8strain_operator_look_duration_seconds",
            "How long a reconciliation took.",
            buckets=_DURATION_BUCKETS,
            registry=registry,
        )

    def measured(self, reconcile: Callable[[], float | None]) -> float | None:
        self._reconciles.inc()
        with self._seconds.time(), self._errors.count_exceptions():
            return reconcile()


class _JobCollector(Collector):
    """Asks the cluster. A count kept from the watch would be short after a restart, and miss unseen deletions."""

    def __init__(self, rows: Callable[[], Iterable[Json]]) -> None:
        self._rows = rows
        self._gauges: list[GaugeMetricFamily] = []
        self._stale_at = 0.0

    def collect(self) -> Iterator[GaugeMetricFamily]:
        if time.monotonic() >= self._stale_at:
            try:
                self._gauges = _gauges_of(self._rows())
            except K8sTrainError as error:
                _log.warning("The metrics leave out the TrainingJobs. %s", error)
                self._gauges = []
            self._stale_at = time.monotonic() + _FRESH_SECONDS
        yield from self._gauges
        meaning = "Whether the TrainingJobs could be listed."
        yield GaugeMetricFamily("k8strain_operator_listing_success", meaning, value=int(bool(self._gauges)))


def _gauges_of(rows: Iterable[Json]) -> list[GaugeMetricFamily]:
    phases: Tally[tuple[str, str]] = Tally()
    restarts: Tally[str] = Tally()
    for row in rows:
        namespace = row["Namespace"] if row["Namespace"] in restarts or len(restarts) < MAX_NAMESPACES else _OTHERS
        phases[namespace, row.get("Phase") or PENDING] += 1
        restarts[namespace] += row.get("Restarts") or 0
    jobs = GaugeMetricFamily("k8strain_trainingjobs", "TrainingJobs that exist.", labels=["namespace", "phase"])
    retries = GaugeMetricFamily(
        "k8strain_trainingjob_restarts", "Restarts of the TrainingJobs that exist.", labels=["namespace"]
    )
    for namespace, count in restarts.items():
        retries.add_metric([namespace], count)
        for phase in PHASES:
            jobs.add_metric([namespace, phase], phases[namespace, phase])
    return [jobs, retries]
