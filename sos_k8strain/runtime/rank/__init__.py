"""A rank: the process that runs the user's cells."""
