"""Pools as Indexed Jobs, with rights in one namespace only."""
