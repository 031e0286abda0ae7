"""A stand-in for PyTorch on a GPU, over the stand-in driver: its caching allocator, streams and capture.

It has as much of `torch` as the package and `test_torch_cuda.py` use, under the same names. Its
allocator keeps PyTorch's rules: a freed block goes at once to the next request on its stream,
unless `record_stream` has named another or a graph's pool has it.
"""

import contextlib
import ctypes
import math
import sys
import types
from collections import defaultdict
from ctypes import POINTER, byref, c_int64, c_size_t, c_uint64, c_void_p
from types import SimpleNamespace

import numpy as np
import opwright
from capsules import Deleter, ManagedTensor, new_capsule

DRIVER = ctypes.CDLL("libcuda.so.1")
for name in ("waits", "events", "allocated"):
    getattr(DRIVER, f"stand_in_{name}").restype = c_size_t
NON_BLOCKING, GLOBAL_MODE = 1, 0
KDLCPU, KDLCUDA = 1, 2
TYPE_CODES = {"i": 0, "u": 1, "f": 2, "b": 6}


def call(name, *arguments):
    if status := getattr(DRIVER, name)(*arguments):
        raise RuntimeError(f"{name} failed with {status}")


def make(name, *arguments):
    handle = c_void_p()
    call(name, byref(handle), *arguments)
    return handle


call("cuInit", 0)
CONTEXTS = [make("cuDevicePrimaryCtxRetain", index) for index in range(2)]
call("cuCtxSetCurrent", CONTEXTS[0])


def current_device():
    return [it.value for it in CONTEXTS].index(make("cuCtxGetCurrent").value)


def set_device(index):
    outer = current_device()
    call("cuCtxSetCurrent", CONTEXTS[index])
    return outer


class Stream:
    def __init__(self, handle=None):
        self.handle = make("cuStreamCreate", NON_BLOCKING) if handle is None else c_void_p(handle)
        self.cuda_stream = self.handle.value or 0

    def _mark(self, then):
        event = make("cuEventCreate", 0)
        call("cuEventRecord", event, self.handle)
        then(event)
        call("cuEventDestroy_v2", event)

    def wait_stream(self, other):
        other._mark(lambda event: call("cuStreamWaitEvent", self.handle, event, 0))

    def synchronize(self):
        self._mark(lambda event: call("cuEventSynchronize", event))


# The current stream, and the graph that is being captured. Every GPU has a stream of handle 0.
STATE = SimpleNamespace(stream=Stream(0), graph=None, reserved=0)
# The free blocks for each GPU, stream, graph and size, and those that wait for a synchronisation.
FREE, DEFERRED = defaultdict(list), []


@contextlib.contextmanager
def stream(chosen):
    outer, STATE.stream = STATE.stream, chosen
    try:
        yield
    finally:
        STATE.stream = outer


def synchronize():
    call("cuCtxSynchronize")
    while DEFERRED:
        pool, address = DEFERRED.pop()
        FREE[pool].append(address)


class Block:
    def __init__(self, size):
        size = 1 << max(size - 1, 511).bit_length()
        self.pool, self.is_shared = (
            (current_device(), STATE.stream.cuda_stream, STATE.graph, size),
            False,
        )
        self.address = FREE[self.pool].pop() if FREE[self.pool] else self.fresh(size)

    @staticmethod
    def fresh(size):
        relaxed = ctypes.c_int(2)
        call("cuThreadExchangeStreamCaptureMode", byref(relaxed))
        try:
            address = make("cuMemAlloc_v2", c_size_t(size)).value
        except RuntimeError as error:
            raise OutOfMemoryError from error
        finally:
            call("cuThreadExchangeStreamCaptureMode", byref(relaxed))
        STATE.reserved += size
        return address

    def __del__(self):
        if hasattr(self, "address"):
            (
                DEFERRED.append((self.pool, self.address))
                if self.is_shared
                else FREE[self.pool].append(self.address)
            )


class OutOfMemoryError(RuntimeError):
    pass


class Imported:
    """Memory of the package's, which goes back when this is dropped."""

    def __init__(self, managed):
        self.managed, self.address = managed, managed.data

    def __del__(self):
        self.managed.deleter(ctypes.addressof(self.managed))


# Each export keeps its tensor until the consumer calls the deleter.
EXPORTS = {}
DELETER = Deleter(EXPORTS.pop)


class Tensor:
    requires_grad = False

    def __init__(self, shape, strides, dtype, memory=None):
        self.shape, self.strides, self.dtype = tuple(shape), tuple(strides), np.dtype(dtype)
        self.index, self.bytes = current_device(), math.prod(shape) * self.dtype.itemsize
        self.memory = memory or Block(self.bytes)

    def data_ptr(self):
        return self.memory.address

    def is_neg(self):
        return False

    def storage_offset(self):
        return 0

    def as_strided_(self, shape, strides, offset):
        self.shape, self.strides = shape, strides
        return self

    def record_stream(self, _):
        self.memory.is_shared = True

    def fill_(self, byte):
        assert self.dtype == np.uint8
        call(
            "cuMemsetD8Async",
            c_uint64(self.data_ptr()),
            byte,
            c_size_t(self.bytes),
            STATE.stream.handle,
        )
        return self

    def clone(self):
        copy = Tensor(self.shape, self.strides, self.dtype)
        addresses = (c_uint64(it.data_ptr()) for it in (copy, self))
        call("cuMemcpyDtoDAsync_v2", *addresses, c_size_t(self.bytes), STATE.stream.handle)
        return copy

    def _pinned(self):
        host = make("cuMemHostAlloc", c_size_t(self.bytes), 0)
        buffer = (ctypes.c_char * self.bytes).from_address(host.value)
        return host, np.ndarray(
            self.shape, self.dtype, buffer, 0, [it * self.dtype.itemsize for it in self.strides]
        )

    def tolist(self):
        host, values = self._pinned()
        call(
            "cuMemcpyDtoHAsync_v2",
            host,
            c_uint64(self.data_ptr()),
            c_size_t(self.bytes),
            STATE.stream.handle,
        )
        STATE.stream.synchronize()
        return values.tolist()

    def __dlpack_device__(self):
        return KDLCUDA, self.index

    def __dlpack__(self, stream=None, **_):
        if stream is not None:
            Stream(stream).wait_stream(STATE.stream)
        shape, strides = ((c_int64 * len(it))(*it) for it in (self.shape, self.strides))
        dtype = TYPE_CODES[self.dtype.kind], 8 * self.dtype.itemsize, 1
        device = self.__dlpack_device__()
        managed = ManagedTensor(
            self.data_ptr(), device, len(shape), *dtype, shape, strides, 0, None, DELETER
        )
        EXPORTS[ctypes.addressof(managed)] = managed, self
        return new_capsule(ctypes.addressof(managed), b"dltensor", None)


class HostTensor(Tensor):
    """An op that falls back to the CPU allocates there too."""

    def __init__(self, shape, strides, dtype):
        array = np.empty(shape, dtype)
        super().__init__(
            shape, strides, dtype, SimpleNamespace(array=array, address=array.ctypes.data)
        )

    def __dlpack_device__(self):
        return KDLCPU, 0


def tensor(values, dtype, device):
    assert device == f"cuda:{current_device()}"
    values = np.array(values, dtype)
    result = Tensor(values.shape, [it // values.itemsize for it in values.strides], dtype)
    host, staged = result._pinned()
    staged[...] = values
    call(
        "cuMemcpyHtoDAsync_v2",
        c_uint64(result.data_ptr()),
        host,
        c_size_t(result.bytes),
        STATE.stream.handle,
    )
    STATE.stream.synchronize()
    return result


def full(shape, byte, dtype, device):
    assert device == f"cuda:{current_device()}"
    return Tensor(shape, [1], dtype).fill_(byte)


def from_dlpack(source):
    capsule = source.__dlpack__(stream=STATE.stream.cuda_stream or 1)
    pointer = ctypes.PYFUNCTYPE(POINTER(ManagedTensor), ctypes.py_object, ctypes.c_char_p)
    managed = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor").contents
    ctypes.pythonapi.PyCapsule_SetName(ctypes.py_object(capsule), USED)
    sizes = (it[: managed.ndim] for it in (managed.shape, managed.strides))
    return Tensor(*sizes, source.dtype, Imported(managed))


USED = b"used_dltensor"


class CUDAGraph:
    def replay(self):
        call("cuGraphLaunch", self.executable, STATE.stream.handle)


@contextlib.contextmanager
def graph(target):
    """Captures in the strictest mode and on a stream of its own, as PyTorch does."""
    synchronize()
    STATE.graph, captured = target, c_void_p()
    with stream(Stream()):
        call("cuStreamBeginCapture_v2", STATE.stream.handle, GLOBAL_MODE)
        try:
            yield
        finally:
            STATE.graph = None
            call("cuStreamEndCapture", STATE.stream.handle, byref(captured))
    target.executable = make("cuGraphInstantiateWithFlags", captured, c_uint64(0))


def sleep(_):
    """The stand-in driver runs nothing until the host waits, so any work is slow."""
    full([1], 0, "uint8", f"cuda:{current_device()}")


def install():
    """Makes the stand-in the module `torch`, and gives it with the kernels that its dispatcher would call."""
    assert "torch" not in sys.modules, "a process that has PyTorch cannot use the stand-ins"
    torch = types.ModuleType("torch")
    names = (
        "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128"
    )
    vars(torch).update({name: name for name in names.split()})
    shared = [Tensor, OutOfMemoryError, tensor, full, from_dlpack]
    vars(torch).update({it.__name__: it for it in shared})
    torch.is_grad_enabled = lambda: False
    torch.nn = SimpleNamespace(Parameter=Tensor)
    torch._C = SimpleNamespace(
        __file__="libcuda.so.1",
        _to_dlpack=Tensor.__dlpack__,
        _cuda_getCurrentRawStream=lambda _: STATE.stream.cuda_stream,
        _are_functorch_transforms_active=lambda: False,
        _cuda_exchangeDevice=set_device,
        _cuda_maybeExchangeDevice=set_device,
        _dynamo=SimpleNamespace(
            guards=SimpleNamespace(_empty_strided_cpu=HostTensor, _empty_strided_cuda=Tensor)
        ),
    )
    shared = [Stream, CUDAGraph, graph, stream, synchronize, current_device, set_device]
    torch.cuda = SimpleNamespace(
        **{it.__name__: it for it in shared},
        ExternalStream=Stream,
        current_stream=lambda: STATE.stream,
        device_count=lambda: len(CONTEXTS),
        memory_reserved=lambda: STATE.reserved,
        mem_get_info=lambda: (-DRIVER.stand_in_allocated(), 0),
        _sleep=sleep,
    )
    sys.modules["torch"] = torch
    sys.modules["torch.autograd.forward_ad"] = types.ModuleType("forward_ad")
    sys.modules["torch.autograd.forward_ad"]._current_level = -1
    sys.modules["torch.autograd.graph"] = SimpleNamespace(increment_version=lambda _: None)
    specs = opwright.ops._torch_specs
    return torch, SimpleNamespace(**{spec["name"]: kernel(spec) for spec in specs})


def kernel(spec, is_gradient=False):
    return opwright.opwright._Kernel(
        opwright.ops._functions[spec["index"]],
        tuple(spec["defaults"]),
        is_random=spec["is_random"],
        is_gradient=is_gradient,
        has_intermediates=bool(spec["hidden"]),
    )
