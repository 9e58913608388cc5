"""One pool's pods on a cluster."""

import base64
import contextlib
import dataclasses
import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from sos_k8strain.backends.contract import DELETED_FATE, RUNTIME_FOLDER, FoundPool, Pod, Progress
from sos_k8strain.backends.kubernetes import diagnosis, manifests, rights
from sos_k8strain.backends.kubernetes.manifests import Json
from sos_k8strain.backends.peeking import peek
from sos_k8strain.kube.api import Api, ApiError
from sos_k8strain.kube.tunnel import Tunnel
from sos_k8strain.model.errors import ClusterError
from sos_k8strain.model.record import RunRecord
from sos_k8strain.model.spec import RunSpec

_CODE_LIMIT = 1_000_000  # a little under what a ConfigMap holds
_KNOCKING_SECONDS = 5.0  # in a slower start, a second is not worth the requests


def agent_sources() -> dict[str, str]:
    return {path.name: path.read_text(encoding="utf-8") for path in sorted(RUNTIME_FOLDER.glob("*.py"))}


class KubernetesPods:
    shares_files = False

    def __init__(self, api: Api, spec: RunSpec, pool: str) -> None:
        target = api.target
        origin = f"context {target.context}" if target.context else "this pod's cluster"
        self.place = f"kubernetes ({origin}, namespace {target.namespace})"
        self.site = f"{target.server} {target.namespace}"
        self.shape: object = (target, [manifests.job(spec, role, "") for role in spec.roles])
        self.locator = {"backend": spec.backend, "context": target.context, "namespace": target.namespace}
        self._api = api
        self._spec = spec
        self._pool = pool
        self._jobs = [manifests.job_name(pool, role.name) for role in spec.roles]
        self._attempted = False
        self._holder: str | None = None  # None for the kernel that made the pods
        self._token = ""
        self._answered: dict[str, Pod] = {}
        self._owner: Json = {}
        self._created_at = self._renewed_at = 0.0
        self._pod_names: dict[str, str] = {}
        self._code_sizes: Counter[str] = Counter()

    @classmethod
    def found(cls, api: Api, spec: RunSpec, pool: str, owner: Json, pods: dict[str, Json]) -> "KubernetesPods":
        group = cls(api, spec, pool)
        group.shape = object()  # what its pods were made from is not known
        group._attempted, group._owner = True, {"metadata": owner}
        group._pod_names = {label: pod["metadata"]["name"] for label, pod in pods.items()}
        return group

    def create(self, token: str) -> None:
        # Asked first, because without some of these a pool could be neither used nor removed.
        rights.require(self._api, to_start=True)
        # The lead's Job comes first and owns the rest, so that nothing ever exists without a deadline.
        lead, *others = (manifests.job(self._spec, role, self._pool) for role in self._spec.roles)
        self._created_at = self._renewed_at = time.monotonic()
        self._attempted, self._token = True, token
        self._owner = self._api.create(lead)
        agent = manifests.agent_config_map(self._pool, agent_sources())
        for manifest in (agent, manifests.token_secret(self._pool, token), *others):
            self._api.create(manifests.owned_by(manifest, self._owner))

    def progress(self) -> Progress:
        try:
            self._renew_lease()
            return self._read_progress()
        except ApiError as error:
            if not error.may_pass:
                raise
            return Progress(waiting=str(error))

    def connect(self, label: str) -> Tunnel:
        return self.forward(label, manifests.AGENT_PORT)

    def forward(self, label: str, port: int) -> Tunnel:
        if label not in self._pod_names:
            raise ConnectionError(f"it {DELETED_FATE}")
        return Tunnel(self._api, self._pod_names[label], port)

    def confirm(self) -> None:
        self._set_deadline(None)

    def fate(self, label: str) -> str | None:
        name = self._pod_names.get(label)
        pods = self._api.find("pods", fieldSelector=f"metadata.name={name}") if name else []
        if pods:
            return diagnosis.fate_of(pods[0]) or diagnosis.silence_of(pods[0])
        return diagnosis.fate_told_by(self._events(name) if name else [])

    def keep_run(self, record: RunRecord, file: str, code: str) -> None:
        self._api.create(manifests.owned_by(manifests.run_config_map(self._pool, record, {file: code}), self._owner))
        self._code_sizes[record.name] = len(file) + len(code.encode())

    def keep_code(self, record: RunRecord, file: str, code: str) -> None:
        name, size = manifests.run_config_map_name(record), len(file) + len(code.encode())
        if self._code_sizes[record.name] + size > _CODE_LIMIT:
            raise ClusterError(f"The ConfigMap {name} is full.")
        self._api.patch("configmaps", name, {"data": {file: code}})
        self._code_sizes[record.name] += size

    def token(self) -> str:
        secret = self._api.get("secrets", manifests.token_secret(self._pool, "")["metadata"]["name"])
        return base64.b64decode(secret["data"]["token"]).decode()

    def log(self, label: str, tail: int | None = None) -> Iterator[str]:
        name = self._pod_names.get(label)
        return self._api.log(name, manifests.CONTAINER, tail) if name else iter(())

    def claim(self) -> None:
        self._holder, self._attempted = secrets.token_hex(8), True
        self._api.patch(
            "jobs", self._jobs[0], {"metadata": {"annotations": {manifests.HOLDER_ANNOTATION: self._holder}}}
        )

    def belong_to(self, owner: Mapping[str, str] | None) -> None:
        self._api.patch("jobs", self._jobs[0], {"metadata": {"ownerReferences": owner and [dict(owner)]}})

    def hang_up(self) -> None:
        self._api.hang_up()

    def remove(self) -> None:
        # Also after a create that gave no answer: the Job may exist all the same.
        if self._attempted and not self._is_claimed_by_another():
            self._api.delete("jobs", self._jobs[0])

    def _is_claimed_by_another(self) -> bool:
        try:
            job = self._api.patch("jobs", self._jobs[0], {})  # which reads it, with no further right
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            return False
        return job["metadata"].get("annotations", {}).get(manifests.HOLDER_ANNOTATION) not in (None, self._holder)

    def _read_progress(self) -> Progress:
        found = self._api.find("pods", labelSelector=f"{manifests.POOL_LABEL}={self._pool}")
        pods = {diagnosis.label_of(pod): pod for pod in found}
        if vanished := sorted(self._pod_names.keys() - pods.keys()):
            return Progress(refusal=f"{vanished[0]} {DELETED_FATE}.")
        self._pod_names = {label: pod["metadata"]["name"] for label, pod in pods.items()}
        running: dict[str, Pod] = {label: each for label, pod in pods.items() if (each := diagnosis.as_running(pod))}
        if time.monotonic() - self._created_at < _KNOCKING_SECONDS:
            self._knock({label: pod for label, pod in pods.items() if label not in running})
        running = {
            label: each for label, each in self._answered.items() if not diagnosis.fate_of(pods[label])
        } | running
        late = [pod for label, pod in sorted(pods.items()) if label not in running]
        # Only the first late pod's events are read, or a large pool would flood the API server.
        delays = [diagnosis.pod_delay(pod, lambda: self._latest_event(late[0]["metadata"]["name"])) for pod in late[:1]]
        delays += [diagnosis.pod_delay(pod, lambda: None) for pod in late[1:]]
        for role, job in zip(self._spec.roles, self._jobs, strict=True):
            if absent := [label for label in role.pods if label not in pods]:
                delays.append(diagnosis.job_delay(absent[0], role.count, self._latest_event(job)))
        gravest = max(
            delays, key=lambda delay: (bool(delay.refusal), -delay.patience, bool(delay.short_of)), default=Progress()
        )
        return dataclasses.replace(gravest, running=running)

    def _knock(self, pods: dict[str, Json]) -> None:
        """A node takes up to a second to report that a pod runs. Its agent answers at once."""
        with contextlib.suppress(OSError):  # the first that does not answer ends the round
            for label, pod in pods.items():
                is_due = label not in self._answered and diagnosis.may_be_running(pod)
                if is_due and (address := peek(self, label, self._token).get("address")):
                    self._answered[label] = diagnosis.as_pod(pod, address)

    def _events(self, name: str) -> list[Json]:
        return self._api.find("events", fieldSelector=f"involvedObject.name={name}")

    def _latest_event(self, name: str) -> Json | None:
        events = self._events(name)
        # Times are in whole seconds. A name ends with the nanosecond, in hexadecimal, of the event's first sighting.
        return max(events, key=lambda each: (each.get("lastTimestamp") or "", each["metadata"]["name"]), default=None)

    def _renew_lease(self) -> None:
        now = time.monotonic()
        if now - self._renewed_at > manifests.LEASE_SECONDS / 3:
            self._set_deadline(round(now - self._created_at + manifests.LEASE_SECONDS))
            self._renewed_at = now

    def _set_deadline(self, seconds: int | None) -> None:
        for job in self._jobs:
            self._api.patch("jobs", job, {"spec": {"activeDeadlineSeconds": seconds}})


def find_pools(api: Api, spec: RunSpec) -> list[FoundPool]:
    records: dict[str, list[RunRecord]] = defaultdict(list)
    owners: dict[str, Json] = {}
    for metadata in api.find_metadata("configmaps", labelSelector=manifests.RUN_LABEL):
        record = RunRecord.from_json(metadata.get("annotations", {}).get(manifests.RECORD_ANNOTATION, ""))
        if record and metadata.get("ownerReferences") and (pool := metadata["labels"].get(manifests.POOL_LABEL)):
            records[pool].append(record)
            owners[pool] = metadata["ownerReferences"][0]
    pods: dict[str, dict[str, Json]] = defaultdict(dict)
    for pod in api.find("pods", labelSelector=manifests.POOL_LABEL) if records else ():
        pods[pod["metadata"]["labels"][manifests.POOL_LABEL]][diagnosis.label_of(pod)] = pod
    found = []
    for pool, runs in records.items():
        runs.sort(key=lambda record: record.started)
        group = KubernetesPods.found(
            api, dataclasses.replace(spec, roles=runs[-1].roles), pool, owners[pool], pods[pool]
        )
        # Its status may still say that it is starting.
        running = {
            label: diagnosis.as_pod(pod, "") for label, pod in pods[pool].items() if diagnosis.may_be_running(pod)
        }
        fates = {label: diagnosis.fate_of(pod) for label, pod in pods[pool].items()}
        ended = {label: fates.get(label) or DELETED_FATE for label in runs[-1].pods if label not in running}
        found.append(FoundPool(group, runs, running, ended))
    return found
