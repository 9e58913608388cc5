"""Values as bytes. Unless pickles are allowed, decoding builds only data, so a pod cannot run code on the notebook.

This is the interface. `format` has the layout, and lists the parts that each know one family of types.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .errors import CodecError, MissingLibrary
from .format import Encoded, Table, load_part
from .reader import Reader
from .writer import TooDeep, Writer

__all__ = ["VALUE_LIMIT", "CodecError", "Encoded", "MissingLibrary", "Table", "decode", "encode"]

VALUE_LIMIT = 256 << 20


def encode(value: object, **options: Any) -> bytes:
    """Takes the options of `encode_parts`."""
    return b"".join(encode_parts(value, **options))


def encode_parts(
    value: object,
    *,
    limit: int = VALUE_LIMIT,
    paths: set[str] | None = None,
    pickles: bool = False,
    from_devices: bool = True,
) -> list[Any]:
    """Buffers, which may be views of the value. The work is bounded by `limit`, and nothing is copied unless all fits.

    Paths are allowed only when `paths` is given to collect them. With `pickles`, each object that has no exact form is
    pickled. Without `from_devices`, tensors must be on the CPU, so that nothing waits for an accelerator.
    """
    try:
        try:
            writer = Writer(limit, paths, pickles, from_devices)
            return writer.finish(writer.tree(value))
        except TooDeep:
            if not pickles:
                raise
        # A tree cannot hold a cycle, but one pickle of the whole value can.
        writer = Writer(limit, paths, pickles, from_devices)
        return writer.finish(load_part("pickle").write(writer, value))
    except CodecError:
        raise
    except Exception as error:  # its text is left out, as it may quote the value
        advice = "If a thread is changing it, send a copy; or save it to a file and send its Path"
        raise CodecError(f"it could not be read ({type(error).__name__}). {advice}") from error


def decode(
    data: bytes | bytearray | memoryview,
    paths: Mapping[str, str] | None = None,
    *,
    pickles: bool = False,
    tensors_as_arrays: bool = False,
) -> Any:
    """`paths` says where each encoded path's content lies here. `pickles` lets the sender run code in this process."""
    try:
        return Reader(memoryview(data).cast("B"), paths or {}, pickles, tensors_as_arrays).read()
    except CodecError:
        raise
    except MemoryError:
        raise CodecError("there is not enough memory for it there. Save it to a file and send its Path") from None
    except Exception as error:  # a library may raise anything when given nonsense
        raise CodecError(f"it arrived damaged ({type(error).__name__}). Send it again") from error
