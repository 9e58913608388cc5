"""The only importer of the Kubernetes client. It takes 0.4 s to load, so import this package late."""
