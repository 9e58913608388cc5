"""The operator: it turns a TrainingJob into a supervisor, and copies where the run stands into its status."""
