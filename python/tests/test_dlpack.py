"""Memory that passes between libraries."""

import ctypes
import gc
import operator
import weakref

import numpy as np
import opwright
import pytest
import torch
from capsules import Lender
from opwright import ops

DTYPES = [
    "bool",
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "float32",
    "float64",
    "complex64",
    "complex128",
]


@pytest.mark.parametrize("dtype", DTYPES)
def test_memory_is_shared_both_ways(dtype):
    array = np.zeros([2, 3], dtype)
    tensor = opwright.from_dlpack(array)
    assert (tensor.shape, tensor.dtype, tensor.place) == ((2, 3), dtype, "cpu")
    assert np.from_dlpack(tensor).ctypes.data == array.ctypes.data
    torch.from_dlpack(tensor)[1, 2] = 1
    assert array.ravel().tolist() == [0, 0, 0, 0, 0, 1]


def test_negative_strides_hold_both_ways():
    tensor = opwright.from_dlpack(np.arange(4)[::-1])
    assert np.from_dlpack(ops.abs(tensor)).tolist() == [3, 2, 1, 0]
    assert np.from_dlpack(tensor).tolist() == [3, 2, 1, 0]


def test_a_byte_offset_is_applied():
    values = np.arange(4)
    tensor = opwright.from_dlpack(Lender(values.ctypes.data, [2], byte_offset=8))
    assert np.from_dlpack(tensor).tolist() == [1, 2]


def test_read_only_memory_is_read_and_never_written():
    array = np.array([1, 2])
    array.flags.writeable = False
    tensor = opwright.from_dlpack(array)
    assert np.from_dlpack(ops.add(tensor, tensor)).tolist() == [2, 4]
    for target in (array, tensor, tensor.reshape([2, 1])):
        with pytest.raises(opwright.Error, match="add: argument `x`.*read-only"):
            ops.add_(target, np.array(1))
    assert not np.from_dlpack(tensor).flags.writeable


def test_an_import_outlives_its_source():
    array = np.array([1, 2])
    source, tensor = weakref.ref(array), opwright.from_dlpack(array)
    del array
    gc.collect()
    assert np.from_dlpack(tensor.copy()).tolist() == [1, 2]
    del tensor
    assert source() is None


def test_the_deleter_runs_once_when_the_last_view_goes():
    values = np.arange(2)
    lender = Lender(values.ctypes.data, [2])
    tensor = opwright.from_dlpack(lender)
    view = np.from_dlpack(tensor.reshape([1, 2]))
    del tensor
    assert lender.deletions == 0
    del view
    assert lender.deletions == 1


def test_two_imports_of_the_same_bytes_count_as_overlapping():
    array = np.arange(100_000.0)
    ops.add_(array[1:], array[:-1])
    np.testing.assert_array_equal(array[1:], np.arange(1, 199_999, 2))


def test_a_tensor_on_sim_stays_there_until_it_is_moved():
    tensor = ops.relu(opwright.from_dlpack(np.array([-1.0, 2.0])).to("sim:0"))
    assert tensor.place == "sim:0"
    with pytest.raises(opwright.Error, match="sim:0"):
        np.from_dlpack(tensor)
    assert np.from_dlpack(tensor.to("cpu")).tolist() == [0, 2]


@pytest.mark.parametrize(
    "fault",
    [
        {"data": 0},
        {"shape": [-1]},
        {"shape": [2**62, 2**62]},
        {"shape": [1] * 99},
        {"strides": [2**62]},
        {"strides": [-(2**63)]},
        {"byte_offset": 3},
        {"byte_offset": 2**63},
        {"bits": 7},
        {"device": (4, 0)},
    ],
    ids=str,
)
def test_a_faulty_capsule_is_refused(fault):
    values = (ctypes.c_int64 * 4)()
    lender = Lender(**{"data": ctypes.addressof(values), "shape": [2], **fault})
    with pytest.raises(opwright.Error, match="from_dlpack: (?!expected a tensor.*Lender$)"):
        opwright.from_dlpack(lender)
    assert lender.deletions <= 1


@pytest.mark.parametrize(
    ("source", "remedy"),
    [
        (torch.ones(2, requires_grad=True), "detach"),
        (torch.ones(2, dtype=torch.complex64).conj(), "resolve_conj"),
        (torch.ones(2, dtype=torch.complex64).conj().imag, "resolve_neg"),
    ],
)
def test_what_dlpack_cannot_say_is_refused(source, remedy):
    with pytest.raises(opwright.Error, match=remedy):
        ops.exp(source)


def test_a_masked_array_is_refused():
    masked, tensor = np.ma.array([1.0, 99.0], mask=[0, 1]), opwright.from_dlpack(np.ones(2))
    for use in (ops.mean, opwright.from_dlpack, lambda it: tensor + it):
        with pytest.raises(opwright.Error, match="mask"):
            use(masked)
    assert (masked + tensor).tolist() == [2, None]


class Producer:
    """Exports whatever `export` makes of the consumer's request."""

    def __init__(self, export):
        self.__dlpack__ = export

    def __dlpack_device__(self):
        return (1, 0)


def test_a_write_to_an_exported_copy_is_refused():
    array = np.ones(2)
    flagged = Producer(lambda **request: array.__dlpack__(**request | {"copy": True}))
    silent = Producer(lambda **request: array.copy().__dlpack__(**request))
    legacy = Producer(lambda: array.copy().__dlpack__())
    for producer in (flagged, silent, legacy):
        assert np.asarray(ops.neg(producer)).tolist() == [-1, -1]
        with pytest.raises(opwright.Error, match="neg: argument `x`: .*a copy"):
            ops.neg_(producer)
    with pytest.raises(opwright.Error, match="read-only"):
        ops.neg_(opwright.from_dlpack(flagged))
    ops.neg_(Producer(array.__dlpack__))
    assert array.tolist() == [-1, -1]


@pytest.mark.parametrize(
    "write",
    [
        ops.neg_,
        lambda it: ops.neg_(it[1:]),
        lambda it: ops.neg_(opwright.from_dlpack(it).reshape([2, 1])),
        lambda it: operator.imul(opwright.from_dlpack(it), -1),
        lambda it: operator.imul(it, opwright.from_dlpack(-np.ones(1))),
        lambda it: ops.neg_(opwright.gradients(lambda w: w, [it], [it])[0]),
        lambda it: ops.adam_(torch.ones(2), torch.ones(2), it, torch.ones(2), *torch.ones(2)),
    ],
)
def test_a_write_to_pytorchs_tensor_raises_its_version(write):
    weights, factors = torch.ones(2, requires_grad=True), torch.tensor([1.0, 3.0])
    product = (weights * factors).sum()
    write(factors)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


def test_a_read_or_a_refused_write_leaves_pytorchs_version_alone():
    source = torch.ones(2)
    ops.add_(np.ones(2), source)
    with pytest.raises(opwright.Error):
        ops.add_(source, np.ones(3))
    assert source._version == 0
    alive = weakref.ref(source)
    ops.neg_(source)
    del source
    assert alive() is None


def flags_of(capsule):
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    # They follow the version, the context and the deleter.
    return ctypes.c_uint64.from_address(pointer(capsule, b"dltensor_versioned") + 24).value


def test_an_export_says_whether_it_is_a_copy():
    read_only, is_copied = 1, 2
    tensor = opwright.from_dlpack(np.broadcast_to(1.0, [2]))
    for source, request, flags in [
        (tensor, {}, read_only),
        (tensor, {"dl_device": (1, 0)}, read_only),
        (tensor, {"copy": True}, is_copied),
        (tensor.to("sim:0"), {"dl_device": (1, 0)}, is_copied),
    ]:
        assert flags_of(source.__dlpack__(max_version=(1, 0), **request)) == flags
    assert torch.from_dlpack(tensor.__dlpack__(copy=True)).tolist() == [1, 1]


def test_numpy_can_ask_for_a_devices_tensor_on_the_cpu():
    tensor = opwright.from_dlpack(np.arange(3)).to("sim:0")
    assert np.from_dlpack(tensor, device="cpu").tolist() == [0, 1, 2]
    with pytest.raises(BufferError, match="copy"):
        np.from_dlpack(tensor, device="cpu", copy=False)


def test_a_tiny_result_is_aligned_for_any_librarys_complex_doubles():
    results = [ops.neg(np.ones(size, np.complex128)) for size in range(1, 9)]
    assert [np.from_dlpack(it).ctypes.data % 16 for it in results] == [0] * 8
