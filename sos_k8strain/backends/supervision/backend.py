"""The `operator` back end. Its pods are those of `kubernetes`, made by a supervisor in place of the kernel."""

from sos_k8strain.backends.kubernetes.backend import KubernetesBackend
from sos_k8strain.backends.supervision import manifests, rights
from sos_k8strain.kube.api import Api, ApiError
from sos_k8strain.kube.target import find_target
from sos_k8strain.model.errors import ClusterError
from sos_k8strain.model.finding import Finding
from sos_k8strain.model.spec import RunSpec

INSTALL = "An administrator installs it with `kubectl apply -k deploy`. %backend=kubernetes needs no operator."


class OperatorBackend(KubernetesBackend):
    def check(self, spec: RunSpec) -> list[Finding]:
        findings = super().check(spec)
        try:
            api = Api(find_target(spec.context, spec.namespace))
            findings += rights.lacking(api, [*rights.TO_SUPERVISE, *rights.TO_USE_THE_OPERATOR])
            api.get(manifests.TRAINING_JOBS, "any")
        except ClusterError as error:  # any other has been told above
            if isinstance(error, ApiError) and error.is_unknown_kind:
                findings.append(Finding(f"The cluster has no {manifests.KIND} resource", INSTALL))
        return findings
