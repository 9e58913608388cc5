"""What kernel, agent and ranks say to each other."""
