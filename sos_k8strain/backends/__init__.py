"""Back ends supply pods and nothing else. Each is loaded when first used."""

import importlib
from typing import cast

from sos_k8strain.backends.contract import Backend

BACKENDS = {
    "local": "local.backend:LocalBackend",
    "kubernetes": "kubernetes.backend:KubernetesBackend",
    "operator": "supervisor.backend:OperatorBackend",
    "kubeflow": "operators.kubeflow:KubeflowBackend",
    "trainer": "operators.trainer:TrainerBackend",
    "kubedl": "operators.kubedl:KubedlBackend",
}


def load_backend(name: str) -> Backend:
    module, _, attribute = BACKENDS[name].partition(":")
    return cast(Backend, getattr(importlib.import_module(f"{__name__}.{module}"), attribute)())
