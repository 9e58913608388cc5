"""Generators of plain values."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

# The same examples on every run, and no judgement of speed.
repeatable = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))

_hashable = st.none() | st.booleans() | st.integers() | st.text() | st.binary() | st.floats(allow_nan=False)
plain_values = st.recursive(
    _hashable | st.floats() | st.complex_numbers(),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(_hashable, inner),
    max_leaves=15,
)
