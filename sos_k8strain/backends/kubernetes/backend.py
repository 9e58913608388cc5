"""The `kubernetes` back end."""

from collections.abc import Mapping

from sos_k8strain.backends.contract import FoundPool
from sos_k8strain.backends.kubernetes import manifests, rights
from sos_k8strain.backends.kubernetes.manifests import Json
from sos_k8strain.backends.kubernetes.pods import KubernetesPods, agent_sources, find_pools
from sos_k8strain.kube.api import Api
from sos_k8strain.kube.target import find_target
from sos_k8strain.model import phrases
from sos_k8strain.model.errors import ClusterError
from sos_k8strain.model.finding import Finding
from sos_k8strain.model.names import unique_name
from sos_k8strain.model.spec import RunSpec


class KubernetesBackend:
    def locate(self, spec: RunSpec, pool: str) -> KubernetesPods:
        return KubernetesPods(Api(find_target(spec.context, spec.namespace)), spec, pool)

    def pools(self, spec: RunSpec) -> list[FoundPool]:
        return find_pools(Api(find_target(spec.context, spec.namespace)), spec)

    def check_detaching(self, spec: RunSpec) -> None:
        rights.require(Api(find_target(spec.context, spec.namespace)), to_start=False)

    def manifests(self, spec: RunSpec, pool: str, run: str, code: Mapping[str, str]) -> list[Json]:
        sources = agent_sources()
        summary = f"the agent's {len(sources)} files, {phrases.size(sum(map(len, sources.values())))}"
        objects = [
            *(manifests.job(spec, role, pool) for role in spec.roles),
            manifests.agent_config_map(pool, {"boot.py": f"<{summary}>"}),
            manifests.token_secret(pool, "<random, for this pool alone>"),
            manifests.code_config_map(pool, run, code),
        ]
        for each in objects if spec.namespace else ():
            each["metadata"]["namespace"] = spec.namespace
        return objects

    def caveats(self, spec: RunSpec) -> list[str]:
        return []

    def check(self, spec: RunSpec) -> list[Finding]:
        findings = []
        try:
            api = Api(find_target(spec.context, spec.namespace))
            namespace = api.target.namespace
            missing = rights.missing_rights(api)
            findings.append(Finding(f"The cluster at {api.target.server} answers; the namespace is {namespace}"))
            for right in rights.RIGHTS:
                if right in missing:
                    fault = f"You may not {right} (to {right.purpose})"
                    findings.append(Finding(fault, rights.remedy(namespace), optional=not right.to_start))
                else:
                    findings.append(Finding(f"You may {right} (to {right.purpose})"))
            if not any(right.to_start for right in missing):
                api.create(manifests.job(spec, spec.roles[0], unique_name("k8strain")), dry_run=True)
                findings.append(Finding("The cluster accepts this configuration's Job, in a dry run"))
        except ClusterError as error:
            findings.append(Finding("The cluster cannot be used", str(error)))
        return findings
