"""Alluxio 2.9, as a store and as a cache."""
