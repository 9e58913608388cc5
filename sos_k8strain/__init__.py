"""The K8sTrain kernel for SoS notebooks. It has no Python API: docs/reference/settings.md lists the public surface."""
