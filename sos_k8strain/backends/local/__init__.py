"""In place of pods: the same agent, as processes on this machine."""
