"""The storage worker, which moves data between stores and this disk."""
