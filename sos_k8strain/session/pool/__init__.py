"""Pools of pods, and the connections to their agents."""
