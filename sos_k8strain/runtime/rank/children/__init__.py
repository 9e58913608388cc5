"""Gives a process that `multiprocessing` spawns what the run's cells have defined and changed."""
