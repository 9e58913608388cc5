"""The cell language, as pure functions from text to a spec."""
