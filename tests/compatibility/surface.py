"""Finds the public surface of the version that is imported, by asking it as a user would."""

import contextlib
import importlib.metadata
import importlib.util
import inspect
import io
import json
import os
import re
from pathlib import Path
from unittest import mock

import yaml
from support.outside import ROOT

_ON_A_CLUSTER = "%backend=kubernetes;%namespace=team"
_HEADERS = (
    f"{_ON_A_CLUSTER}\n%worker=1",
    f"{_ON_A_CLUSTER}\n%worker=1;%detach=true;%retries=1",
    f'{_ON_A_CLUSTER}\n%worker=1;%schedule="0 2 * * *"',
    *(
        f"%backend={name};%namespace=team\n%framework=pytorch;%master=1;%worker=1"
        for name in ("operator", "kubeflow", "trainer", "kubedl")
    ),
)
_NO_SETTING_TAKES = '"' + "x" * 1100
_IN_A_RANK = """
import inspect, os, k8strain
names = [f"k8strain.{name}" for name in k8strain.__all__ if hasattr(k8strain, name)]
names += [f"k8strain.log({each.kind.description})" for each in inspect.signature(k8strain.log).parameters.values()]
variables = list(os.environ)
"""
_UNDOCUMENTED_VARIABLES = ("_", "PYTHON", "MPL", "GLOO_", "TORCH_NCCL_", "TORCHELASTIC_USE_")


def surface_of(driver, release):
    """Lists of lines, by section. Where a version cannot list what it takes, the release's own list is tried."""
    Path("folder").mkdir()  # which the release's lines name
    Path("folder/file").write_text("text")
    settings, _, commands = driver.run("%help").stdout.partition("\nSettings\n")[2].partition("\nCommands\n")
    names = re.findall(r"(?m)^ *(%\w+)=", settings)
    return {
        "settings": names,
        "header lines": [line for line in release["header lines"] if _is_read_as_stated(driver, line)],
        "configuration keys": [line for line in release["configuration keys"] if _is_a_key(driver, line)],
        "environment variables": [line for line in release["environment variables"] if _is_a_variable(driver, line)],
        "commands": re.findall(r"(?m)^ *(%\w+)  ", commands) + _data_commands(driver),
        "command line": list(_command_line()),
        "dashboard routes": _routes(),
        "TrainingJob": list(_training_job()),
        "Kubernetes names": sorted({name for header in _HEADERS for name in _kubernetes_names(driver, header)}),
        "deployed objects": sorted(_deployed_objects()),
        "framework interface": list(_framework_interface()),
        "package": sorted(_package()),
        "in a rank": list(_in_a_rank(driver)),
        "results": list(_results(driver)),
        "cells": _cells_that_work(driver, release["cells"]),
    }


def _output_of(driver, text):
    """None if the cell is refused."""
    try:
        return driver.run(text).stdout
    except Exception as error:
        if not hasattr(error, "exit_code"):  # a crash, and no refusal
            raise
        return None


def _manifest(driver, header=""):
    return _output_of(driver, f"%manifest\n%backend=operator;%namespace=team\n{header}\npass")


def _is_read_as_stated(driver, line):
    """`A means B` must give one TrainingJob either way."""
    jobs = [_manifest(driver, header) for header in line.split(" means ")]
    return all(jobs) and len({re.sub(r"run-\w{6}", "", job) for job in jobs}) == 1


def _is_a_key(driver, text):
    Path("k8strain.toml").write_text(text)
    try:
        return bool(_manifest(driver))
    finally:
        Path("k8strain.toml").unlink()


def _is_a_variable(driver, line):
    """An unknown variable is ignored, so one is known only if a wrong value is refused too."""
    name, _, right = line.partition("=")
    wrong = _NO_SETTING_TAKES
    if name == "K8STRAIN_HOME":
        Path(wrong := "wrong-home").mkdir(exist_ok=True)
        Path(wrong, "config.toml").write_text("not TOML")

    def is_accepted(value):
        with mock.patch.dict(os.environ, {name: value}):
            header = "%namespace=team" if name == "K8STRAIN_BACKEND" else _ON_A_CLUSTER
            return bool(_output_of(driver, f"%manifest\n{header}\n%worker=1\npass"))

    return is_accepted(right) and not is_accepted(wrong)


def _data_commands(driver):
    text = driver.run("%help data").stdout
    return re.findall(r"(?m)^ *(%data \w+)", text) + [f"%data {flag}" for flag in re.findall(r"(?m)^ *(--\S+)", text)]


def _k8strain(*arguments):
    (script,) = importlib.metadata.distribution("sos-k8strain").entry_points.select(name="k8strain")
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.suppress(SystemExit):
        script.load()(list(arguments))
    return output.getvalue()


def _command_line(*words):
    usage = _k8strain(*words, "--help").partition("\n\n")[0]
    command = " ".join(("k8strain", *words))
    yield command
    yield from (f"{command} {flag}" for flag in re.findall(r"--[\w-]+", usage))
    for name in [] if words else re.search(r"\{(.*?)\}", usage)[1].split(","):
        yield from ["k8strain data"] if name == "data" else _command_line(name)  # whose words are those of %data


def _routes():
    """Of the application that the command hands to its server."""
    with (
        mock.patch("waitress.server.create_server", side_effect=SystemExit) as create_server,
        mock.patch("signal.signal"),
    ):
        _k8strain("dashboard", "--port=0")
    rules = create_server.call_args.args[0].url_map.iter_rules()
    return [f"{method} {rule}" for rule in rules for method in sorted(rule.methods - {"HEAD", "OPTIONS"})]


def _training_job():
    definition = yaml.safe_load(_k8strain("operator", "--print-crd"))["spec"]
    names = definition["names"]
    yield from (f"{name}.{definition['group']}" for name in (names["kind"], names["plural"], *names["shortNames"]))
    for version in definition["versions"]:
        yield from _fields(version["name"], version["schema"]["openAPIV3Schema"]) if version["served"] else ()


def _fields(path, schema):
    required = f", requiring {' '.join(schema['required'])}" if "required" in schema else ""
    default = f", by default {schema['default']}" if "default" in schema else ""
    yield f"{path} is {schema.get('type', 'any')}{required}{default}"
    yield from (f"{path} may be {choice}" for choice in schema.get("enum", ()))
    children = {**schema.get("properties", {}), "*": schema.get("items") or schema.get("additionalProperties")}
    for name, child in children.items():
        yield from _fields(f"{path}.{name}", child) if child else ()


def _kubernetes_names(driver, header):
    text = driver.run(f"%manifest\n{header}\npass").stdout
    for manifest in yaml.safe_load_all(text):
        for table in _tables_in(manifest):
            for part in ("labels", "annotations"):
                ours = (key for key, value in table.get(part, {}).items() if "sos-k8strain" in f"{key}{value}")
                yield from (f"{manifest['kind']} {part[:-1]} {key}" for key in ours)
            yield from (f"{manifest['kind']} container {each['name']}" for each in table.get("containers", ()))


def _tables_in(value):
    if isinstance(value, dict):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _tables_in(item)


def _deployed_objects():
    for path in (ROOT / "deploy").rglob("*.yaml"):
        for manifest in yaml.safe_load_all(path.read_text()):
            if "metadata" in manifest:
                yield f"{path.relative_to(ROOT)} {manifest['kind']} {manifest['metadata']['name']}"


def _framework_interface():
    from sos_k8strain import frameworks

    for name in frameworks.__all__:
        public = getattr(frameworks, name)
        parameters = inspect.signature(public).parameters.values()
        for position, each in enumerate(parameters, 1):
            yield f"{name}.{each.name}" + f" is argument {position}" * (each.kind is not each.KEYWORD_ONLY)
        yield from (f"{name}.{each}" for each, member in vars(public).items() if isinstance(member, property))
        if name not in ("Peer", "Seat"):  # which a framework is given, and never makes
            required = [each.name for each in parameters if each.default is each.empty]
            yield f"{name} requires {' '.join(required) or 'nothing'}"


def _package():
    distribution = importlib.metadata.distribution("sos-k8strain")
    for entry in distribution.entry_points:
        with contextlib.suppress(ImportError, AttributeError):
            entry.load()
            yield f"entry point {entry.group} {entry.name} = {entry.value}"
    yield from (f"extra {name}" for name in distribution.metadata.get_all("Provides-Extra"))
    for name in ("cli", "kernel"):
        if importlib.util.find_spec(f"sos_k8strain.{name}.__main__"):
            yield f"python -m sos_k8strain.{name}"
    kernelspec = json.loads((ROOT / "kernelspec/kernel.json").read_text())
    yield f"kernel {kernelspec['display_name']}"


def _in_a_rank(driver):
    driver.run(f"%framework=pytorch;%worker=1;%preload=false\n{_IN_A_RANK}")
    yield from driver.take("names")
    added = set(driver.take("variables")) - set(os.environ)
    yield from sorted(f"${name}" for name in added if not name.startswith(_UNDOCUMENTED_VARIABLES))


def _results(driver):
    driver.run("k8strain.log(loss=1)")
    for name in ("run_info", "run_metrics", "run_history"):
        yield from (f"{name} {column}" for column in driver.take(name) if name == "run_info" or "run_" in column)
    yield from (f"%runs --json {field}" for field in json.loads(driver.run("%runs --json").stdout)[0])


def _cells_that_work(driver, cells):
    """In their order, in the run of `_in_a_rank`."""
    return [cell for cell in cells if _output_of(driver, cell) is not None]
