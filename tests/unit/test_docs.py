import re

import pytest
from support.outside import ROOT, code_block
from support.specs import spec_of

from sos_k8strain.cell.settings import COMMANDS, SETTINGS
from sos_k8strain.frameworks import FRAMEWORKS


def test_the_reference_holds_the_table_of_settings_and_no_other():
    page = (ROOT / "docs/reference/settings.md").read_text()
    rows = [f"| `%{setting.name}={setting.example}` | {setting.meaning} |" for setting in SETTINGS]
    rows += [f"| `%{name}` | {meaning} |" for name, meaning in COMMANDS.items()]
    assert [line for line in page.splitlines() if line.startswith("| `%")] == rows
    assert FRAMEWORKS["pytorch"].image in page


@pytest.mark.parametrize(
    ("page", "mark"), [("README.md", "backend = "), ("docs/reference/configuration.md", "version = 1")]
)
def test_configuration_examples_work(project, page, mark):
    (project / "k8strain.toml").write_text(code_block(page, mark))
    assert (spec_of().backend, spec_of().namespace) == ("kubernetes", "team-a")


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/**/*.md")):
        for target, heading in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
            text = (page.parent / target).read_text(errors="replace")
            plain = text.lower().replace("'", "").replace("-", " ")
            assert not heading or f"# {heading.replace('-', ' ')}\n" in plain, (page, target)
