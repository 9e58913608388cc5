"""PyTorch's dense tensors and the small types that go with them. Neither end needs NumPy."""

from __future__ import annotations

import ctypes
import math
import sys
from typing import Any

from .errors import CodecError, require
from .format import Builders, checked_shape, expect
from .py import set_attributes, write_dict
from .reader import Reader
from .writer import Writer

builds = Builders()
_SHARED_WITH_NUMPY = {
    *("bool", "float16", "float32", "float64", "complex64", "complex128"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
}
_DTYPES = {
    *_SHARED_WITH_NUMPY,
    *("bfloat16", "complex32", "float4_e2m1fn_x2"),
    *(f"float8_{layout}" for layout in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")),
}


def write(writer: Writer, value: Any) -> Any:
    torch = sys.modules["torch"]
    kind = type(value)
    if issubclass(kind, torch.Tensor):
        return _write_tensor(writer, value)
    if kind is type(torch.__version__):  # checkpoints often hold it
        return str(value)
    if kind is torch.Size:
        return writer.node("torch.Size", writer.items(value))
    if kind is torch.dtype and _dtype_name(value) in _DTYPES:
        return writer.node("torch.dtype", _dtype_name(value))
    if kind is torch.device:
        return writer.node("torch.device", str(value))
    return writer.foreign(value)


def obstacle(tensor: Any) -> tuple[str, str] | None:
    """What keeps a tensor from having an exact form, and the advice for it."""
    torch = sys.modules["torch"]
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        return f"a tensor of the subclass {type(tensor).__name__}", "Send its .as_subclass(torch.Tensor)"
    if tensor.is_nested:
        return "a nested tensor", "Send its .unbind()"
    if tensor.layout != torch.strided:
        return "a sparse tensor", "Send its .to_dense()"
    if tensor.is_quantized:
        return "a quantized tensor", "Send its .dequantize()"
    if tensor.is_meta:
        return "a meta tensor, which has no data", "Send its .shape"
    if _dtype_name(tensor.dtype) not in _DTYPES:
        return f"a tensor of {tensor.dtype}", "Send its .view(torch.uint8)"
    if any(getattr(tensor, "names", ())):
        return "a tensor with named dimensions", "Send its .rename(None)"
    return None


def is_sharded(kind: type) -> bool:
    return any(base.__name__ in ("DTensor", "ShardedTensor") for base in kind.__mro__)


def _dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def _write_tensor(writer: Writer, tensor: Any) -> Any:
    kind = type(tensor)
    if is_sharded(kind):  # even a pickle would hold one rank's share only, and gathering it here would hang
        advice = "Gather it on every rank first, as a DTensor's .full_tensor() does"
        raise writer.refusal(f"a {kind.__name__}, which is spread over the ranks", advice)
    if found := obstacle(tensor):
        return writer.foreign(tensor, *found)
    if not writer.from_devices and tensor.device.type != "cpu":
        raise writer.refusal(f"a tensor on {tensor.device}", "Send its .cpu()")
    return writer.node(
        "torch.tensor",
        _dtype_name(tensor.dtype),
        list(tensor.shape),
        writer.blob(tensor.numel() * tensor.element_size(), lambda: _memory(_dense_on_cpu(tensor))),
        tensor.requires_grad,
        kind is not sys.modules["torch"].Tensor,
        write_dict(writer, vars(tensor)),
    )


def _dense_on_cpu(tensor: Any) -> Any:
    """Copies only where it must."""
    return tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()


def _memory(tensor: Any) -> memoryview:
    size = tensor.numel() * tensor.element_size()
    if not size:
        return memoryview(bytearray())
    # ctypes checks nothing, and FSDP, for one, frees the storage under live tensors.
    storage = tensor.untyped_storage() if hasattr(tensor, "untyped_storage") else tensor.storage()
    if not tensor.data_ptr() or storage.nbytes() < tensor.storage_offset() * tensor.element_size() + size:
        raise CodecError("it holds a tensor whose memory has been freed. Send the model's full .state_dict()")
    memory: Any = (ctypes.c_ubyte * size).from_address(tensor.data_ptr())
    memory.owner = tensor  # keeps the address valid
    return memoryview(memory).cast("B")


@builds("tensor", str, list, memoryview, bool, bool, dict)
def _tensor(
    reader: Reader,
    dtype_name: str,
    shape: list[Any],
    blob: memoryview,
    requires_grad: bool,
    is_parameter: bool,
    attributes: dict[Any, Any],
) -> Any:
    if reader.tensors_as_arrays:
        return _as_array(dtype_name, blob).reshape(checked_shape(shape))
    torch = require("torch")
    dtype = _dtype(reader, dtype_name)
    expect(math.prod(checked_shape(shape)) * torch.empty(0, dtype=dtype, device="cpu").element_size() == len(blob))
    tensor = torch.empty(shape, dtype=dtype, device="cpu")
    _memory(tensor)[:] = blob
    tensor = torch.nn.Parameter(tensor, requires_grad) if is_parameter else tensor.requires_grad_(requires_grad)
    return set_attributes(tensor, attributes)


def _as_array(dtype_name: str, blob: memoryview) -> Any:
    expect(dtype_name in _DTYPES)
    np = require("numpy")
    if dtype_name == "bfloat16":  # the upper half of a float32
        return (np.frombuffer(blob, np.uint16).astype(np.uint32) << 16).view(np.float32)
    if dtype_name not in _SHARED_WITH_NUMPY:
        raise CodecError(f"it holds a tensor of {dtype_name}, which NumPy lacks. Convert it to a wider dtype")
    return np.frombuffer(blob, dtype_name).copy()


@builds("dtype", str)
def _dtype(reader: Reader, name: str) -> Any:
    expect(name in _DTYPES)
    if reader.tensors_as_arrays:
        return f"torch.{name}"
    if not hasattr(require("torch"), name):
        raise CodecError(f"the torch there has no {name}. Upgrade it, or convert to a wider dtype")
    return getattr(require("torch"), name)


@builds("Size", list)
def _size(reader: Reader, lengths: list[Any]) -> Any:
    expect(all(type(length) is int for length in lengths))
    return tuple(lengths) if reader.tensors_as_arrays else require("torch").Size(lengths)


@builds("device", str)
def _device(reader: Reader, name: str) -> Any:
    return name if reader.tensors_as_arrays else require("torch").device(name)
