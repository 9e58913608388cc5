"""The `trainer` back end: Kubeflow Trainer (v2) makes the pods, through a JobSet.

Each pool has a TrainingRuntime of its own. The built-in ones restart a crashed agent silently, and never expire, and a
TrainJob can change neither. It also leaves the TrainJob with only those fields that every release has: the field for
changes to pods has had three names under one API version.
"""

from sos_k8strain.backends.kubernetes import addons, gangs, manifests, replica_groups
from sos_k8strain.backends.kubernetes.backend import KubernetesBackend
from sos_k8strain.backends.kubernetes.replica_groups import ReplicaGroup
from sos_k8strain.backends.kubernetes.workload import PodController, Workload
from sos_k8strain.core.json_object import Json
from sos_k8strain.core.spec import RunSpec


def plan_trainer(spec: RunSpec, pool: str) -> Workload:
    # When one of its Jobs fails, a JobSet deletes the others with their logs. So there is one, if that can be.
    everyone = replica_groups.members_of(spec.roles)
    members = {"node": everyone} if everyone and replica_groups.are_alike(everyone) else replica_groups.by_role(spec)
    gang = gangs.plan_gang(spec, pool, replica_groups.form_groups(spec, pool, members))
    # The TTL is the Jobs' and not the JobSet's: Trainer would make a deleted JobSet again, and so run it again.
    job_set = {
        "network": {"enableDNSHostnames": False},
        "replicatedJobs": [_replicated_job(group, spec.ttl) for group in gang.groups],
    }
    version = addons.TRAINER.api_version
    runtime = manifests.custom(version, "TrainingRuntime", pool, pool, {"template": {"spec": job_set}})
    reference = {"apiGroup": addons.TRAINER.group, "kind": "TrainingRuntime", "name": pool}
    fields = {"runtimeRef": reference, **gang.suspension}
    job = manifests.custom(version, "TrainJob", pool, pool, fields, gang.job_labels)
    return Workload(
        "trainer",
        [manifests.owner_job(spec, pool), runtime, *gang.objects, job],
        [PodController(f"{pool}-{group.name}-0", group.pods) for group in gang.groups],
        managed_job=job,
        # A Job's TTL deletes in the foreground, which ends with an update of the TrainJob. Trainer's webhook refuses
        # that once the runtime has gone, and the TrainJob would stay for ever.
        managed_job_owner=runtime,
        operator=addons.TRAINER,
    )


def _replicated_job(group: ReplicaGroup, ttl: float) -> Json:
    return {
        "name": group.name,
        "replicas": 1,
        "template": {"spec": manifests.indexed(len(group.pods), group.template, ttl)},
    }


class TrainerBackend(KubernetesBackend):
    plan = staticmethod(plan_trainer)
