"""A CronJob of supervisors."""

from sos_k8strain.backends.supervisor import manifests
from sos_k8strain.backends.supervisor.supervisors import created_at
from sos_k8strain.core.json_object import Json
from sos_k8strain.core.schedule import Schedule
from sos_k8strain.kube.api import Api


class Scheduled:
    def __init__(self, api: Api, cron_job: Json) -> None:
        annotations, spec = cron_job["metadata"].get("annotations", {}), cron_job["spec"]
        self._api = api
        self.name: str = cron_job["metadata"]["name"]
        self.owner: str = annotations.get(manifests.OWNER_ANNOTATION, "")
        self.folder: str = annotations.get(manifests.FOLDER_ANNOTATION, "/")
        self.ttl = int(ttl) if (ttl := annotations.get(manifests.TTL_ANNOTATION, "")).isdigit() else 0
        self.started = created_at(cron_job)
        self.schedule = Schedule(spec["schedule"], spec.get("timeZone") or "UTC")
        self.is_suspended = bool(spec.get("suspend"))

    def remove(self) -> None:
        """With the runs that it still owns."""
        self._api.delete("cronjobs", self.name)


def find_schedules(api: Api) -> list[Scheduled]:
    return [Scheduled(api, each) for each in api.find("cronjobs", labelSelector=manifests.LABEL)]
