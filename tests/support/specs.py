"""A header's spec, with whatever configuration the test has written."""

from pathlib import Path

from sos_k8strain.cell.parser import parse_cell
from sos_k8strain.frameworks.layout import Host, lay_out
from sos_k8strain.session.base.project import Project


def spec_of(text=""):
    cell = parse_cell(text)
    problems = []
    spec = Project(Path.cwd()).spec(cell.header, problems)
    if refusal := cell.refusal(problems):
        raise refusal
    return spec


def plans(header, cpus=8, shared=False, address=None):
    """Its ranks, on pods that each find the same ports free."""
    spec, ports = spec_of(header), range(20001, 20081)
    hosts = {pod: Host(address or f"{pod}.test", 20001, cpus, "one" if shared else pod, ports) for pod in spec.pods}
    return lay_out(spec, "run-1", hosts)
