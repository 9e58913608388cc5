"""What a run's ranks use of their pods, and the hints that follow from it."""
