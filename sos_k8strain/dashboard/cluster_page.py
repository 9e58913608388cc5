"""The configured cluster's total and free capacity."""

import contextlib
from pathlib import Path

from werkzeug import Response

from sos_k8strain.cell.settings import Layer
from sos_k8strain.core.screen import NoScreen
from sos_k8strain.dashboard.rendering import page
from sos_k8strain.session.base.background import awaited
from sos_k8strain.session.base.call import Call
from sos_k8strain.session.base.project import Project


def cluster_page() -> Response:
    spec = Project(Path.cwd()).valid_spec(Layer())
    if spec.backend == "local":
        return page("cluster", target=None)
    from sos_k8strain.kube.capacity import RESOURCES, ClusterCapacity  # they load the Kubernetes client
    from sos_k8strain.kube.target import find_target

    cluster_capacity = ClusterCapacity(find_target(spec.context, spec.namespace))
    with contextlib.ExitStack() as stack:
        stack.callback(cluster_capacity.disconnect)
        nodes = awaited(Call(NoScreen()), "the cluster's nodes", cluster_capacity.nodes)
    totals = {name: sum(node.total[name] for node in nodes or ()) for name in RESOURCES}
    left = [node.free for node in nodes or () if node.free is not None]
    free = {name: sum(each[name] for each in left) for name in RESOURCES} if left else None
    return page("cluster", target=cluster_capacity.target, nodes=nodes, total=totals, free=free)
