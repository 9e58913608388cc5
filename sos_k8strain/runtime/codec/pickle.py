"""Objects that have no exact form, for a receiver that trusts the sender.

Paths, arrays, tensors and frames are lifted out of the pickle and sent in our own form. So, inside any object too,
paths name their copies, tensors arrive on the CPU, library versions may differ, and size is known before copying.
"""

from __future__ import annotations

import io
import pickle
import sys
from pathlib import Path
from types import FunctionType
from typing import Any

from .errors import PIP_NAMES, CodecError, MissingLibrary, reason, require
from .format import Builders, load_part
from .reader import Reader
from .writer import Writer

builds = Builders()
_PROTOCOL = 5  # the newest that Python 3.9 reads
_PYTHON = "{}.{}".format(*sys.version_info)
_OTHER_WAY = "send its data instead, such as a dict or a .state_dict()"


class _Pickling:
    """One object's pickles. Its by-name and by-value pickles share the values that were lifted out."""

    def __init__(self, writer: Writer) -> None:
        self.lifted: list[Any] = []
        self.has_tensors = False
        self.main_classes: set[str] = set()
        self.has_main_functions = False
        self._writer = writer
        self._places: dict[int, tuple[int, Any]] = {}  # holding each object stops its id from being reused
        self._output = io.BytesIO()

    def dump(self, base: Any, value: Any) -> bytes:
        self._output = io.BytesIO()
        pickler = type("Pickler", (base,), {"persistent_id": staticmethod(self._visit)})
        pickler(self, _PROTOCOL).dump(value)
        return self._output.getvalue()

    def write(self, chunk: Any) -> None:
        self._writer.check_space(self._output.tell() + memoryview(chunk).nbytes)
        self._output.write(chunk.raw() if isinstance(chunk, pickle.PickleBuffer) else chunk)

    def _visit(self, value: Any) -> int | None:
        kind = type(value)
        if kind in (int, float, tuple, list, dict):
            return None
        if kind is str:
            self._writer.check_space(len(value))
        elif kind is FunctionType:
            self.has_main_functions |= value.__module__ == "__main__"
        elif issubclass(kind, type):
            if value.__module__ == "__main__":
                self.main_classes.add(value.__qualname__)
        elif id(value) in self._places:
            return self._places[id(value)][0]
        elif self._is_lifted(value):
            self.lifted.append(self._writer.tree(value))
            self._places[id(value)] = (len(self.lifted) - 1, value)
            return len(self.lifted) - 1
        return None

    def _is_lifted(self, value: Any) -> bool:
        kind = type(value)
        torch, np, pd = map(sys.modules.get, ("torch", "numpy", "pandas"))
        if torch and issubclass(kind, torch.Tensor):
            self.has_tensors = True
            part = load_part("torch")
            if part.is_sharded(kind) or part.obstacle(value) is None:
                return True
            if not self._writer.from_devices and value.device.type not in ("cpu", "meta"):
                raise CodecError(f"it holds a tensor on {value.device}. Send its .cpu()")
            return False
        if np and (kind is np.ndarray or (issubclass(kind, np.generic) and kind.__module__ == "numpy")):
            # An array of objects may point back at its holder, which only the pickle can express.
            return not value.dtype.hasobject and kind is not np.record and load_part("numpy").has_form(value.dtype)
        return issubclass(kind, Path) or bool(pd and kind in (pd.DataFrame, pd.Series))


def write(writer: Writer, value: Any) -> Any:
    pickling = _Pickling(writer)
    by_name = by_value = b""
    failure = None
    try:
        by_name = pickling.dump(pickle.Pickler, value)
    except CodecError:
        raise
    except Exception as error:  # a lambda or a local class, perhaps
        failure = error
    if pickling.has_main_functions:
        by_name = b""  # over there, the name may belong to another function
    if not by_name or pickling.main_classes:
        try:
            by_value = pickling.dump(require("cloudpickle").Pickler, value)
        except MissingLibrary:
            if not by_name:
                why = reason(failure) if failure else "it involves a function that a cell defined"
                advice = f"For functions and local classes, install cloudpickle where it comes from; or {_OTHER_WAY}"
                raise _unpicklable(value, why, advice) from None
        except CodecError:
            raise
        except Exception as error:
            if not by_name:
                raise _unpicklable(value, reason(error), _OTHER_WAY.capitalize()) from None
    if by_value and len(by_name) + len(by_value) > writer.space_left:
        by_name = b""  # it is only a fallback
    return writer.node(
        "pickle.object",
        writer.blob(len(by_name), lambda: by_name),
        sorted(pickling.main_classes),
        writer.blob(len(by_value), lambda: by_value),
        _PYTHON,
        pickling.lifted,
        pickling.has_tensors,
    )


def _unpicklable(value: Any, why: str, advice: str) -> CodecError:
    return CodecError(f"a value of type {type(value).__name__} cannot be pickled ({why}). {advice}")


@builds("object", memoryview, list, memoryview, str, list, bool)
def _object(
    reader: Reader,
    by_name: memoryview,
    main_classes: list[str],
    by_value: memoryview,
    python: str,
    lifted: list[Any],
    has_tensors: bool,
) -> Any:
    if not reader.pickles:
        raise CodecError("it holds a pickle, which could run code. Convert it to plain data, or write %pickle=true")
    if has_tensors and reader.tensors_as_arrays:
        raise CodecError(f"it holds an object with tensors inside, which only Python can use; {_OTHER_WAY}")
    undefined = [name for name in main_classes if not _main_defines(name)]
    if by_value:
        try:
            _check_code_can_load(python)
        except CodecError:
            if undefined or not by_name:
                raise
        else:
            return _load(by_value, lifted)
    if undefined:
        advice = "Define it there too, or install cloudpickle on both sides"
        raise CodecError(f"it needs the class {undefined[0]}, which a cell defined. {advice}")
    return _load(by_name, lifted)


def _main_defines(qualified_name: str) -> bool:
    found: Any = sys.modules.get("__main__")
    for name in qualified_name.split("."):
        found = getattr(found, name, None)
    return isinstance(found, type)


def _check_code_can_load(python: str) -> None:
    if python != _PYTHON:  # another version's bytecode can crash the interpreter
        advice = "Define its classes and functions there too, put them in a module, or use one Python on both sides"
        raise CodecError(f"it holds code from Python {python}, which Python {_PYTHON} cannot run. {advice}")
    require("cloudpickle")


def _load(data: memoryview, lifted: list[Any]) -> Any:
    unpickler = type("Unpickler", (pickle.Unpickler,), {"persistent_load": staticmethod(lifted.__getitem__)})
    try:
        return unpickler(io.BytesIO(data)).load()
    except Exception as error:
        # A missing submodule means another version of the library, not a missing one.
        if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
            raise MissingLibrary(PIP_NAMES.get(error.name, error.name)) from error
        advice = f"Use the same versions of its libraries on both sides, or {_OTHER_WAY}"
        raise CodecError(f"it could not be unpickled ({reason(error)}). {advice}") from error
