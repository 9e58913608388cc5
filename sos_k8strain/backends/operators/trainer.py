"""The `trainer` back end: Kubeflow Trainer (v2) makes the pods, through a JobSet.

Each pool has a TrainingRuntime of its own. The stock ones restart a crashed agent silently, and never expire, and a
TrainJob can change neither. It also leaves the TrainJob with only those fields that every release has: the field for
changes to pods has had three names under one API version.
"""

from sos_k8strain.backends.kubernetes import addons, gangs, manifests, replica_groups
from sos_k8strain.backends.kubernetes.backend import KubernetesBackend
from sos_k8strain.backends.kubernetes.replica_groups import Crew
from sos_k8strain.backends.kubernetes.workload import Maker, Workload
from sos_k8strain.core.json_object import Json
from sos_k8strain.core.spec import RunSpec


def plan_trainer(spec: RunSpec, pool: str) -> Workload:
    # When one of its Jobs fails, a JobSet deletes the others with their logs. So there is one, if that can be.
    everyone = replica_groups.members_of(spec.roles)
    members = {"node": everyone} if everyone and replica_groups.are_alike(everyone) else replica_groups.by_role(spec)
    enlisted = gangs.enlist(spec, pool, replica_groups.form_crews(spec, pool, members))
    # The TTL is the Jobs' and not the JobSet's: Trainer would make a deleted JobSet again, and so run it again.
    job_set = {
        "network": {"enableDNSHostnames": False},
        "replicatedJobs": [_replicated_job(crew, spec.ttl) for crew in enlisted.crews],
    }
    version = addons.TRAINER.api_version
    runtime = manifests.custom(version, "TrainingRuntime", pool, pool, {"template": {"spec": job_set}})
    reference = {"apiGroup": addons.TRAINER.group, "kind": "TrainingRuntime", "name": pool}
    fields = {"runtimeRef": reference, **enlisted.suspension}
    job = manifests.custom(version, "TrainJob", pool, pool, fields, enlisted.job_labels)
    return Workload(
        "trainer",
        [manifests.keeper(spec, pool), runtime, *enlisted.objects, job],
        [Maker(f"{pool}-{crew.name}-0", crew.pods) for crew in enlisted.crews],
        delegate=job,
        # A Job's TTL deletes in the foreground, which ends with an update of the TrainJob. Trainer's webhook refuses
        # that once the runtime has gone, and the TrainJob would stay for ever.
        anchor=runtime,
        operator=addons.TRAINER,
    )


def _replicated_job(crew: Crew, ttl: float) -> Json:
    return {
        "name": crew.name,
        "replicas": 1,
        "template": {"spec": manifests.indexed(len(crew.pods), crew.template, ttl)},
    }


class TrainerBackend(KubernetesBackend):
    plan = staticmethod(plan_trainer)
