"""A run: its start, its cells, its state and its end."""
