"""What the pods of one run tell each other."""
