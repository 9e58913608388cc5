"""The `k8strain` command."""
