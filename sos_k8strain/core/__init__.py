"""Frozen data, errors and names that every other layer shares."""
