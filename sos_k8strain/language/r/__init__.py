"""Values between Python and R, with base R only."""
