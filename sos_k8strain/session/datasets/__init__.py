"""Datasets in a session: the `%data` commands, and what brings a mount to the ranks."""
