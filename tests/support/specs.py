"""A header's spec, with whatever configuration the test has written."""

from pathlib import Path

from sos_k8strain.cell.parser import parse_cell
from sos_k8strain.session.project import Project


def spec_of(text=""):
    cell = parse_cell(text)
    problems = []
    spec = Project(Path.cwd()).spec(cell.header, problems)
    if refusal := cell.refusal(problems):
        raise refusal
    return spec
