"""Datasets: their mounts, the stores behind them, and work on their files. Nothing here knows of pods or runs."""
