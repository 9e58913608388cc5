"""Pools as Indexed Jobs, with permissions in one namespace only."""
