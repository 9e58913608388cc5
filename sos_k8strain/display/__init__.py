"""The two screens on which a cell can be shown."""
