"""Makes the pods of a run see each other's files, as if they had one disk."""
