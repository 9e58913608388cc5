"""Runs inside a Python3 kernel, to take one value out or put one in. That kernel may not have this package."""

from __future__ import annotations

import importlib
import json
import sys
import types
from pathlib import Path
from typing import Any

REQUEST, VALUE, RESULT = "request.json", "value", "result.json"
_RUNTIME = "_k8strain_runtime"


def run(namespace: dict[str, Any], folder: str) -> None:
    if _RUNTIME not in sys.modules:
        package = sys.modules[_RUNTIME] = types.ModuleType(_RUNTIME)
        package.__path__ = [str(Path(__file__).parents[1] / "runtime")]
    variables = importlib.import_module(f"{_RUNTIME}.codec.variables")
    request = json.loads(Path(folder, REQUEST).read_text())
    result: dict[str, Any] = {}
    try:
        if request["action"] == "give":
            value = variables.look_up(namespace, request["text"])
            result["paths"] = variables.pack_or_write(value, str(Path(folder, VALUE)), pickles=True).paths
        elif request["action"] == "take":
            encoded = variables.EncodedValue(
                variables.mapped(Path(folder, VALUE)), request["paths"], request["pickles"]
            )
            variables.bind(namespace, request["text"], encoded)
        else:
            variables.unbind(namespace, request["text"])
    except variables.CodecError as error:
        result = {"refusal": str(error), "unset": isinstance(error, variables.NotSet)}
    Path(folder, RESULT).write_text(json.dumps(result))
