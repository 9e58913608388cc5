"""Stand-ins for pods: the same agent, as processes on this machine."""
