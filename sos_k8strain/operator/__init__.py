"""The operator: it turns a TrainingJob into a supervisor, and copies the run's status into it."""
