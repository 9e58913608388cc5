"""Runs that this kernel does not hold: finding them, reading their logs, and attaching to them."""
