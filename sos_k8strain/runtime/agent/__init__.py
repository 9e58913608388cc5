"""The agent: a pod's first process, which runs ranks for the kernel."""
