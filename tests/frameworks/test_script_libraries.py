"""Scripts that read their arguments with click or Hydra."""

import pytest
from support.outside import k8strain

FILES = {
    "src/tuned.py": """import hydra

@hydra.main(config_path="../conf", config_name="config", version_base=None)
def main(config):
    print(config.lr, hydra.utils.instantiate(config.model).width)

if __name__ == "__main__":
    main()
""",
    "src/nets.py": "class Net:\n    def __init__(self, width): self.width = width",
    "conf/config.yaml": "defaults: [{model: small}, _self_]\nlr: 0.1",
    "conf/model/small.yaml": "_target_: nets.Net\nwidth: 8",
    "conf/model/large.yaml": "_target_: nets.Net\nwidth: 64",
    "clicked.py": """import click

@click.command()
@click.option("--lr", type=float)
@click.argument("words", type=click.File())
def main(lr, words):
    print(lr, words.read())

main()
""",
    "words.txt": "one two",
}


@pytest.mark.slow
@pytest.mark.usually_on("kubernetes")
def test_click_and_hydra(provide, driver, project):
    provide("trainers")
    for name, text in FILES.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    assert driver.run("%worker=1\nlr = 0.5\n%launch src/tuned.py model=large lr={lr}").stdout == "0.5 64\n"
    assert driver.run("%launch src/tuned.py").stdout == "0.1 8\n"
    assert driver.run("%launch clicked.py --lr {lr} words.txt\nprint('after')").stdout == "0.5 one two\nafter\n"
    assert driver.fail("%launch src/tuned.py ~lr").name == "ConfigAttributeError"
    error = driver.fail("%launch clicked.py --rate 1")
    assert (error.exit_code, error.report.splitlines()[-2:]) == (2, ["    main()", "SystemExit: 2"])
    assert "No such option" in driver.shown.stderr
    done = k8strain("run", "src/tuned.py", "--nproc", "2", "--", "model=large")
    assert sorted(done.stdout.splitlines()) == ["[worker-0.0] 0.1 64", "[worker-0.1] 0.1 64"], done.stderr
