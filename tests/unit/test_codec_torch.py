"""Tensors and state_dicts."""

import subprocess
import sys

import pytest

from sos_k8strain.runtime.codec import CodecError, decode, encode

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


@pytest.fixture(scope="module")
def torch():
    """Imported late, so that collecting the quick tier does not pay for it. Its scope keeps them in one worker."""
    import torch

    return torch


@pytest.mark.parametrize(
    "source",
    [
        "[torch.arange(4).to(dtype) for dtype in (torch.bool, torch.int8, torch.uint16, torch.half, torch.bfloat16)]",
        "[torch.ones(2).to(torch.float8_e4m3fn), torch.tensor(1.5), torch.ones(0, 3), torch.ones(1).expand(2, 3)]",
        "[torch.arange(12).reshape(3, 4).T, torch.arange(9)[2:], torch.arange(9)[1::3]]",
        "[torch.tensor([1 + 2j]).conj(), torch.tensor([1 + 2j]).conj().imag, torch.tensor(1 + 2j).conj().imag]",
        "[torch.nn.Parameter(torch.ones(2)), torch.nn.Parameter(torch.ones(2), False), torch.ones(1).requires_grad_()]",
        "[torch.Size([2, 3]), torch.bfloat16, torch.device('cuda:1')]",
    ],
)
def test_value_and_type_survive(torch, source):
    value = eval(source, {"torch": torch})
    found = decode(encode(value))
    assert (repr(found), list(map(type, found))) == (repr(value), list(map(type, value)))


def test_a_result_of_autograd_arrives_as_a_leaf(torch):
    found = decode(encode(torch.ones(2, requires_grad=True) * 2))
    assert (found.tolist(), found.requires_grad, found.is_leaf) == ([2, 2], True, True)


def test_training_resumes_from_state_dicts(torch):
    def start():
        model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
        return model, torch.optim.Adam(model.parameters())

    def step(model, optimizer):
        optimizer.zero_grad()
        model(torch.arange(12.0).reshape(4, 3)).pow(3).sum().backward()
        optimizer.step()

    first, second = start(), start()
    step(*first)
    states = decode(encode([part.state_dict() for part in first]))
    assert states[0]._metadata == first[0].state_dict()._metadata
    for part, state in zip(second, states, strict=True):
        part.load_state_dict(state)
    step(*first)
    step(*second)
    torch.testing.assert_close(second[0].state_dict(), first[0].state_dict(), rtol=0, atol=0)


def test_a_pickled_model_keeps_tied_weights(torch):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2))
    model[1].weight = model[0].weight
    data = encode(model, pickles=True)
    found = decode(data, pickles=True)
    assert found[1].weight is found[0].weight
    assert torch.equal(found(torch.ones(2)), model(torch.ones(2)))
    with pytest.raises(CodecError, match="only Python can use"):
        decode(data, pickles=True, tensors_as_arrays=True)


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("torch.nn.Linear(1, 1)", "type Linear. Send its .state_dict()"),
        ("torch.eye(2).to_sparse()", ".to_dense()"),
        ("torch.ones(1, device='meta')", "has no data"),
        ("torch.quantize_per_tensor(torch.ones(1), 1.0, 0, torch.qint8)", ".dequantize()"),
        ("torch.ones(1).as_subclass(type('Mine', (torch.Tensor,), {}))", "subclass Mine"),
        ("torch.ones(1).expand(10**12)", "over the limit"),
    ],
)
def test_a_refusal_says_what_to_do(torch, source, advice):
    with pytest.raises(CodecError) as caught:
        encode(eval(source, {"torch": torch}))
    assert advice in str(caught.value)


def test_freed_memory_is_not_read(torch):
    tensor = torch.ones(1000)
    tensor.untyped_storage().resize_(4)
    with pytest.raises(CodecError, match="freed"):
        encode(tensor)


def test_one_rank_s_share_never_passes_for_the_whole(torch, tmp_path):
    from torch.distributed.tensor import DTensor, init_device_mesh

    torch.distributed.init_process_group("gloo", init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        tensor = DTensor.from_local(torch.ones(2), init_device_mesh("cpu", (1,)))
        for value in (tensor, slice(tensor)):
            with pytest.raises(CodecError, match="full_tensor"):
                encode(value, pickles=True)
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.parametrize(
    ("missing", "code", "printed"),
    [
        ("numpy", "decode(encode(decode(data)))", "[tensor([[1.5000]], dtype=torch.bfloat16), torch.Size([1])]"),
        ("torch", "decode(data, tensors_as_arrays=True)", "[array([[1.5]], dtype=float32), (1,)]"),
    ],
)
def test_neither_library_needs_the_other(torch, missing, code, printed):
    script = f"""
import sys
sys.modules["{missing}"] = None
from sos_k8strain.runtime.codec import decode, encode
data = sys.stdin.buffer.read()
print({code})
"""
    data = encode([torch.tensor([[1.5]], dtype=torch.bfloat16), torch.Size([1])])
    assert subprocess.check_output([sys.executable, "-c", script], input=data).decode().strip() == printed
