"""Plain values as R source. sos-r's own writer flattens records, renames keys and turns -Inf into Inf."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sos_k8strain.runtime.codec import CodecError

_LARGEST_INTEGER = 2**31 - 1
_DEPTH_LIMIT = 15  # R's parser takes 50 nested calls, and a level can need three
_NEEDS_ESCAPE = re.compile(rb"[^ !#-\[\]-~]")
_VECTOR_KINDS = ({bool}, {int, float}, {str}, {complex})


def program(expressions: Mapping[str, str], unset: Sequence[str]) -> str:
    """Every name is unset first, so that an error further on leaves no old value standing."""
    names = ", ".join(map(_string, [*expressions, *unset]))
    lines = [f"base::suppressWarnings(base::rm(list = base::c({names}), envir = .GlobalEnv))"]
    lines += (f"base::assign({_string(name)}, {code}, envir = .GlobalEnv)" for name, code in expressions.items())
    return "\n".join(lines)


def expression(value: Any, depth: int = 0) -> str:
    if depth > _DEPTH_LIMIT:
        raise CodecError(f"R cannot read a value that is nested more than {_DEPTH_LIMIT} deep")
    if value is None:
        return "NULL"
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, int):
        return f"{value}L" if abs(value) <= _LARGEST_INTEGER else _double(_exact_float(value))
    if isinstance(value, float):
        return _double(value)
    if isinstance(value, complex):
        return f"base::complex(real = {_double(value.real)}, imaginary = {_double(value.imag)})"
    if isinstance(value, str | Path):
        return _string(str(value))
    if isinstance(value, bytes):
        return f"base::as.raw(base::c({','.join(map(str, value))}))"
    if isinstance(value, dict):
        items = ", ".join(expression(item, depth + 1) for item in value.values())
        names = ", ".join(_string(str(key)) for key in value)
        return f"base::`names<-`(base::list({items}), base::as.character(base::c({names})))"
    kinds = {type(item) for item in value if item is not None}
    if kinds and any(kinds <= allowed for allowed in _VECTOR_KINDS):
        return f"base::c({', '.join('NA' if item is None else expression(item) for item in value)})"
    return f"base::list({', '.join(expression(item, depth + 1) for item in value)})"


def _exact_float(number: int) -> float:
    if number.bit_length() > 1023 or float(number) != number:
        raise CodecError("it holds a whole number that R cannot keep exactly. Convert it with float() or str()")
    return float(number)


def _double(number: float) -> str:
    if math.isnan(number):
        return "NaN"
    if math.isinf(number):
        return "Inf" if number > 0 else "-Inf"
    if 0 < abs(number) < 2.0**-900:  # R reads the smallest hexadecimal numbers as zero
        return f"({(number * 2.0**900).hex()} * 0x1p-900)"
    return number.hex()  # R does not always round decimal digits to the nearest double


def _string(text: str) -> str:
    try:
        data = text.encode()
    except UnicodeEncodeError:
        raise CodecError("it holds a string that is not valid Unicode. Convert it to bytes") from None
    if b"\0" in data:
        raise CodecError("R's strings cannot hold a NUL character. Convert it to bytes")
    # Bytes, not \u escapes: those depend on R's locale, and limit a string to 10,000 characters.
    literal = '"' + _NEEDS_ESCAPE.sub(lambda match: b"\\x%02x" % match[0][0], data).decode() + '"'
    return literal if text.isascii() else f'base::`Encoding<-`({literal}, "UTF-8")'
