"""The fork server, which imports a run's packages once and is forked to make its ranks."""
