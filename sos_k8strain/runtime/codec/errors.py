"""Why a value cannot be sent, and what to do about it."""

from __future__ import annotations

import importlib
from typing import Any

_PLAIN_ADVICE = "Convert it to numbers, strings, containers, arrays or DataFrames"
_CONVERSION_BY_ATTRIBUTE = {
    "state_dict": "its .state_dict()",
    "__dataclass_fields__": "dataclasses.asdict() of it",
    "_asdict": "its ._asdict()",
    "_member_map_": "its .name or .value",
    "to_dict": "its .to_dict()",
    "__array__": "numpy.array() of it",
    "tolist": "its .tolist()",
    "__next__": "list() of it",
}

PIP_NAMES = {
    "PIL": "pillow",
    "cv2": "opencv-python-headless",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}


class CodecError(Exception):
    """Its text completes the sentence "x cannot be sent: ..."."""


class MissingLibrary(CodecError):
    """The receiver lacks `library`, named as pip knows it. The caller knows where that is, so it adds the advice."""

    def __init__(self, library: str) -> None:
        super().__init__(library)
        self.library = library

    def __str__(self) -> str:
        return f"it needs {self.library}, which is not installed there"


def require(library: str) -> Any:
    try:
        return importlib.import_module(library)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == library:
            raise MissingLibrary(library) from None
        raise CodecError(f"it needs {library}, which fails to load there ({reason(error)}). Reinstall it") from error


def reason(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:200].rstrip('.')}"


def too_large(limit: int) -> CodecError:
    units = ((20, "MiB"), (10, "KiB"), (0, "bytes"))
    size = next(f"{limit >> shift} {unit}" for shift, unit in units if limit % (1 << shift) == 0)
    return CodecError(f"it is over the limit of {size}. Save it to a file and send its Path")


def conversion_advice(kind: type) -> str:
    """Looks only at classes' own dictionaries, so that none of the user's code runs."""
    for attribute, conversion in _CONVERSION_BY_ATTRIBUTE.items():
        if any(attribute in vars(base) for base in kind.__mro__):
            return f"Send {conversion}"
    for base in (str, bytes, int, float, dict, list, tuple, set):
        if issubclass(kind, base):
            return f"Send {base.__name__}() of it"
    return _PLAIN_ADVICE
