"""The commands of a cell, and the questions that a notebook asks between cells."""
