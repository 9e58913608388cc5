"""What the back ends on a cluster plan for a header."""

from sos_k8strain.backends import load_backend
from support.specs import spec_of

POOL = "k8strain-abc123"
# Between them, every kind of job and every replica type.
HEADERS = (
    "%framework=python;%worker=1",
    "%framework=pytorch;%master=1;%worker=2",
    "%framework=pytorch\n%master=1;%cpu=1\n%worker=2;%gpu=1",
    "%framework=tensorflow;%chief=1;%worker=2;%ps=1;%evaluator=1",
    "%framework=xgboost;%worker=3",
    "%framework=jax;%worker=2",
    "%framework=mpi;%worker=3",
    "%framework=mxnet;%worker=2;%ps=1",
    "%framework=mars;%master=1;%worker=2",
)


def plan(backend, header, pool=POOL):
    return load_backend(backend).plan(spec_of(f"%backend={backend}\n{header}"), pool)


def one(workload, kind):
    (found,) = (each for each in workload.objects if each["kind"] == kind)
    return found


def replica_types(job):
    (table,) = (value for key, value in job["spec"].items() if key.endswith("ReplicaSpecs"))
    return table


def pods_of(workload):
    """The pods that its controller would make, with the marks by which that one tells them apart."""
    job = workload.managed_job
    if workload.backend in ("kubeflow", "kubedl"):
        key = "training.kubeflow.org/replica-index" if workload.backend == "kubeflow" else "replica-index"
        sets = [(f"{job['metadata']['name']}-{name.lower()}", each) for name, each in replica_types(job).items()]
    else:
        key = "batch.kubernetes.io/job-completion-index"
        if workload.backend == "trainer":
            jobs = one(workload, "TrainingRuntime")["spec"]["template"]["spec"]["replicatedJobs"]
            sets = [(each["name"], each["template"]["spec"]) for each in jobs]
        else:
            sets = [(each["metadata"]["name"], each["spec"]) for each in workload.objects if each["kind"] == "Job"]
    return [
        _pod(f"{name}-{index}", fields["template"], {key: str(index)})
        for name, fields in sets
        for index in range(fields.get("replicas", fields.get("parallelism")))
    ]


def _pod(name, template, labels):
    metadata = {**template["metadata"], "name": name, "labels": template["metadata"]["labels"] | labels}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": {"restartPolicy": "Never"} | template["spec"],
    }
