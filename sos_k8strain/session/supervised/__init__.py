"""Runs that a supervisor starts and restarts. All of this needs the Kubernetes client, so import it late."""
