"""Every test in this folder runs on every back end."""

import pytest


@pytest.fixture(autouse=True)
def _on_each_backend(backend):
    return backend
