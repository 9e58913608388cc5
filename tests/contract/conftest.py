"""Every test in this folder can run on every back end. See the marker `usually_on`."""

import pytest


@pytest.fixture(autouse=True)
def _on_each_backend(backend):
    return backend
