"""Asks the cluster why a pool's pods are not all running yet."""

import re
from collections.abc import Mapping
from dataclasses import replace

from sos_k8strain.backends.contract import Progress
from sos_k8strain.backends.kubernetes import addons, diagnosis
from sos_k8strain.backends.kubernetes.workload import PodController, Workload
from sos_k8strain.core.json_object import Json
from sos_k8strain.core.spec import RunSpec
from sos_k8strain.kube.api import Api, plural_of
from sos_k8strain.runtime.protocol.timeouts import TIMEOUTS

# Operators also warn of what does no harm, such as a pod that they have tried to make twice.
_REFUSED = re.compile(r"(?!.*already exists).*(forbidden|is invalid|denied|failed)", re.DOTALL)


class Delays:
    def __init__(self, api: Api, spec: RunSpec, workload: Workload) -> None:
        self._api = api
        self._spec = spec
        self._workload = workload
        self._scheduler_has_answered = False  # remembered, since events last for an hour

    def worst(self, pods: Mapping[str, Json], late: list[Json]) -> Progress:
        # Only the first late pod's events are read, or a large pool would flood the API server.
        delays = [self._of_pod(pod, reads_events=not index) for index, pod in enumerate(late)]
        if controllers := [
            controller
            for controller in self._workload.controllers
            if any(label not in pods for label in controller.pods)
        ]:
            delays += self._of_controllers(controllers, pods)
        return max(
            delays,
            key=lambda delay: (bool(delay.refusal), -delay.grace_seconds, bool(delay.short_of)),
            default=Progress(),
        )

    def _of_pod(self, pod: Json, *, reads_events: bool) -> Progress:
        def latest_event() -> Json | None:
            return _latest(events_of(self._api, pod["metadata"]["name"])) if reads_events else None

        delay = diagnosis.pod_delay(pod, latest_event)
        if not self._spec.gang or delay.refusal or pod["spec"].get("nodeName"):
            return delay
        has_condition = any(each["type"] == "PodScheduled" for each in pod["status"].get("conditions", []))
        event = None if has_condition else latest_event()
        self._scheduler_has_answered |= has_condition or bool(event)
        if not self._scheduler_has_answered:
            # It may not be there at all, so this has the deadline of any other start.
            scheduler = pod["spec"]["schedulerName"]
            return Progress(waiting=f"{self._queued}, and no scheduler named {scheduler} has answered yet")
        words = f" ({diagnosis.describe(event)})" if event else ""
        return replace(delay, waiting=f"{self._queued}: {delay.waiting}{words}", is_queued=True)

    def _of_controllers(self, controllers: list[PodController], pods: Mapping[str, Json]) -> list[Progress]:
        managed_job, operator = self._workload.managed_job, self._workload.operator
        job = self._read(managed_job) if managed_job else {}
        if job and (job["spec"].get("suspend") or job["spec"].get("runPolicy", {}).get("suspend")):
            name = f"{job['kind']} {job['metadata']['name']}"
            return [Progress(waiting=f"{self._queued}: the {name} is suspended until its turn", is_queued=True)]
        names = dict.fromkeys(
            [*(controller.name for controller in controllers), *([job["metadata"]["name"]] if job else [])]
        )
        events = {name: events_of(self._api, name) for name in names}
        absent = [
            (next(label for label in controller.pods if label not in pods), controller) for controller in controllers
        ]
        if not operator:
            return [diagnosis.job_delay(label, len(each.pods), _latest(events[each.name])) for label, each in absent]
        all_events = [event for each in events.values() for event in each]
        if not (pods or all_events or job.get("status")):
            sign = f"nothing has been done about the {job['kind']} {job['metadata']['name']}"
            waiting = f"{operator.title} has not answered yet"
            return [
                Progress(
                    waiting=waiting, refusal=addons.no_controller(operator, sign), grace_seconds=TIMEOUTS.controller
                )
            ]
        refusal = _latest(
            [each for each in all_events if each["type"] == "Warning" and _REFUSED.match(each["message"])]
        )
        if not refusal and self._spec.gang and not pods:
            # An operator that forms gangs itself makes no pods before their turn.
            return [Progress(waiting=f"{self._queued}: {operator.title} has made no pods yet", is_queued=True)]
        event = {**refusal, "reason": "FailedCreate"} if refusal else None
        return [diagnosis.job_delay(label, len(controller.pods), event) for label, controller in absent]

    def _read(self, manifest: Json) -> Json:
        name = manifest["metadata"]["name"]
        if manifest["kind"] == "Job":
            return self._api.patch("jobs", name, {})  # which reads it, with no further permission
        return self._api.get(plural_of(manifest), name)

    @property
    def _queued(self) -> str:
        spec = self._spec
        return f"the run is queued{f' in {spec.queue}' if spec.queue else ''}" + (
            f" by {spec.gang}" if spec.gang else ""
        )


def events_of(api: Api, name: str) -> list[Json]:
    return api.find("events", fieldSelector=f"involvedObject.name={name}")


def _latest(events: list[Json]) -> Json | None:
    # Times are in whole seconds. A name ends with the nanosecond, in hexadecimal, of the event's first occurrence.
    return max(events, key=lambda each: (each.get("lastTimestamp") or "", each["metadata"]["name"]), default=None)
