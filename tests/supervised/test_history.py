"""Supervisors and a team's database, which only the cluster can reach."""

import json

import pytest
from support.databases import PASSWORD, PostgreSql, running
from support.operator import supervisor_image
from support.outside import ROOT, eventually
from support.stores import IN_CLUSTER
from support.supervisors import await_phase

from sos_k8strain.history.location import HistoryLocation
from sos_k8strain.history.reading import History

CELL = """%worker=1;%detach=true;%retries=1
import os, k8strain
print(f"step={k8strain.attempt} loss=0.5", flush=True)
k8strain.attempt or os.kill(os.getpid(), 9)"""


def test_a_supervisor_records_in_the_cells_database_or_else_in_the_namespaces(namespace, driver, monkeypatch):
    if not namespace.cluster.takes_images:
        pytest.skip("only the project's own test cluster can be given a database")
    monkeypatch.setenv("K8STRAIN_SUPERVISORIMAGE", supervisor_image())
    with running(PostgreSql, IN_CLUSTER, [ROOT / "tests/cluster/cluster", "exec"]) as server:
        sites = server.new_url()
        namespace.create("Secret", "k8strain-history", stringData={"url": sites})
        for header, url in (("", sites), (f"%history={(own := server.new_url())}\n", own)):
            with monkeypatch.context() as patch:
                patch.setattr(HistoryLocation, "of", lambda spec: None)  # this kernel has no route to that address
                driver.run(header + CELL)
            await_phase(namespace, name := driver.run_name, "Succeeded")
            by_socket = f"postgresql://team@/{url.rpartition('/')[2]}?host={server.folder}&port={server.port}"
            history = History(HistoryLocation(by_socket))
            eventually(lambda read=history, name=name: getattr(read.entry(name), "status", "") == "succeeded", "it")
            run = history.details(name)
            assert (run.entry.restarts, run.entry.metrics, run.entry.owner) == (
                1,
                {"step": 1, "loss": 0.5},
                driver.session.run.record.owner,
            )
            assert "".join(history.whole_log(name)) == "step=0 loss=0.5\nstep=1 loss=0.5\n"
            assert any("Starting again" in event.text for event in run.events)
            history.close()
        assert PASSWORD not in json.dumps(namespace.ours("jobs,pods,configmaps"))
