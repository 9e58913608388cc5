"""The history, in each kind of database."""

import contextlib

import pytest
from support.databases import MariaDb, PostgreSql, running
from support.specs import spec_of

from sos_k8strain.history.location import HistoryLocation
from sos_k8strain.history.reading import History
from sos_k8strain.history.writer import writer_for


@pytest.fixture(scope="session")
def postgresql():
    with running(PostgreSql) as server:
        yield server


@pytest.fixture(scope="session")
def mysql():
    with running(MariaDb) as server:
        yield server


def _on_server(name):
    """In one worker, so that the server is started once."""
    return pytest.param(name, marks=[pytest.mark.slow, pytest.mark.xdist_group(name)])


@pytest.fixture(params=["sqlite", _on_server("postgresql"), _on_server("mysql")])
def database(request, monkeypatch):
    """Ask for it before `history`."""
    if request.param != "sqlite":
        monkeypatch.setenv("K8STRAIN_HISTORY", request.getfixturevalue(request.param).new_url())
    return request.param


@pytest.fixture
def history():
    """Returns a reader of all that this process has recorded so far."""
    with contextlib.ExitStack() as stack:

        def opened():
            place = HistoryLocation.of(spec_of())
            assert writer_for(place).flush(120), writer_for(place).unreported_error()
            return stack.enter_context(contextlib.closing(History(place)))

        yield opened
