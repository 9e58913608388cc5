"""Runs with no notebook. The test cluster reaches no package index, so supervisors get an image that lacks nothing."""

import pytest


@pytest.fixture
def namespace(namespace, monkeypatch):
    monkeypatch.setenv("K8STRAIN_SUPERVISORIMAGE", namespace.cluster.image)
    namespace.kubectl("label", "namespace", namespace.name, "pod-security.kubernetes.io/enforce=restricted")
    return namespace
