"""Runs on their way into the history, and back out of it."""
