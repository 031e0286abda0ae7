"""Registered ops on PyTorch's GPU memory and streams: on hardware, or on the stand-ins for both."""

import contextlib
import ctypes
import functools
import os
import random
from types import SimpleNamespace

import numpy as np
import opwright
import pytest
from opwright import ops

GPU = "cuda:0"
# A kernel of this many cycles outlasts any calls that do not wait for it.
SLOW = 1_000_000_000


@functools.cache
def libraries(is_real):
    assert os.environ["OPWRIGHT_GPU"] == GPU
    if is_real:
        import torch

        return torch, opwright.register_torch()
    import torch_stand_in

    return torch_stand_in.install()


@pytest.fixture(
    params=[
        pytest.param(False, marks=pytest.mark.stand_ins, id="stand-in"),
        pytest.param(True, marks=pytest.mark.gpu, id="hardware"),
    ]
)
def on(request):
    """Has `torch`, the registered ops as `m`, and two ways to make a tensor."""
    torch, m = libraries(request.param)
    yield SimpleNamespace(
        torch=torch,
        cuda=torch.cuda,
        m=m,
        is_real=request.param,
        bytes=lambda byte, size=4: torch.full([size], byte, dtype=torch.uint8, device=GPU),
        tensor=lambda values, dtype="float32": torch.tensor(
            values, dtype=getattr(torch, dtype), device=GPU
        ),
    )
    torch.cuda.synchronize()


def values(tensor):
    return np.asarray(tensor.to("cpu")).tolist()


@contextlib.contextmanager
def without_waiting(on, stream):
    """Checks that the host does not wait in the body, in which `stream` is busy."""
    waits = None if on.is_real else ctypes.CDLL("libcuda.so.1").stand_in_waits
    before = waits and waits()
    yield
    assert not stream.query() if on.is_real else waits() == before


def test_t1_record_stream_keeps_a_result_for_another_stream(on):
    twos, fives, side = on.bytes(2), on.bytes(5), on.cuda.Stream()
    y = on.m.square(twos)
    side.wait_stream(on.cuda.current_stream())
    with on.cuda.stream(side):
        on.cuda._sleep(SLOW)
        read = y.clone()
    y.record_stream(side)
    del y
    assert on.m.square(fives).tolist() == [25] * 4
    with on.cuda.stream(side):
        assert read.tolist() == [4] * 4


def test_an_op_runs_in_the_order_of_the_current_stream(on):
    with on.cuda.stream(on.cuda.Stream()):
        x = on.bytes(1)
        on.cuda._sleep(SLOW)
        on.m.square_(x.fill_(3))
        assert on.m.add(x, x).tolist() == [18] * 4


def test_t2_a_graph_captures_ops_without_a_warm_up_and_keeps_their_memory(on):
    x, index, graph = on.bytes(2), on.tensor([3, 0], "int64"), on.cuda.CUDAGraph()
    with on.cuda.graph(graph):
        y = x
        for _ in range(200):
            y = on.m.maximum(y, x)
        y = on.m.index_select(on.m.square(y), index)
    others = [on.m.add(x, x) for _ in range(8)]
    x.fill_(3)
    graph.replay()
    assert y.tolist() == [9, 9]
    assert [other.tolist() for other in others] == [[4] * 4] * 8


def test_t2_a_graph_captures_libraries_and_row_kernels_that_have_run_on_another_stream(on):
    x, weight = on.tensor([[3, 4]]), on.tensor([[1, 0], [1, 1]])
    image = on.tensor([[[[3]]]])

    def run():
        return on.m.sum(on.m.linear(x, weight)), on.m.conv2d(image, image, None, [2, 2])

    run()
    with on.cuda.graph(graph := on.cuda.CUDAGraph()):
        total, convolved = run()
    on.m.add_(x, x)
    graph.replay()
    assert (total.tolist(), convolved.tolist()) == (20, [[[[9]]]])


def test_t2_what_a_replay_would_get_wrong_is_refused(on):
    x = on.tensor([1, 0])
    # PyTorch draws the seed, which the stand-in cannot.
    seed = [] if on.is_real else [7]
    for call, cause in [
        (lambda: on.m.dropout(*seed, x), "dropout: .*same numbers"),
        (lambda: on.m.nonzero(x), "nonzero: .*cannot capture"),
        (lambda: ops.relu(x), "relu: .*being captured"),
    ]:
        call()
        with on.cuda.graph(on.cuda.CUDAGraph()), pytest.raises(opwright.Error, match=cause):
            on.m.neg(x)
            call()


def test_t3_all_memory_is_pytorchs(on):
    def held_by_others():
        on.cuda.synchronize()
        return -on.cuda.mem_get_info()[0] - on.cuda.memory_reserved()

    def run(size):
        # The second input is converted first, in memory that is no result.
        on.m.add(on.m.cast(on.bytes(1, size), on.torch.int32), on.bytes(2, size))

    unit = 1 << 16 if on.is_real else 1
    run(1000 * unit)
    before, draw = held_by_others(), random.Random(0)
    for _ in range(300):
        run(draw.randint(1, 4000) * unit)
    # On hardware, the driver also loads kernels meanwhile.
    assert held_by_others() - before <= (64 << 20 if on.is_real else 0)


def test_t3_a_full_gpu_raises_pytorchs_error(on):
    with pytest.raises(on.torch.OutOfMemoryError):
        on.m.full([1 << 40], 0, None, GPU)
    assert on.m.full([2], 3, None, GPU).tolist() == [3, 3]


def test_t4_the_default_stream_keeps_order_with_pytorchs(on):
    x = on.bytes(0)
    shared = opwright.from_dlpack(x)
    assert values(ops.max(shared)) == 0
    on.cuda._sleep(SLOW)
    x.fill_(1)
    assert values(ops.max(shared)) == 1


@pytest.mark.parametrize("is_default", [True, False])
def test_t5_dropping_an_export_does_not_wait_and_its_reader_keeps_its_values(on, is_default):
    def fresh(byte):
        return ops.full([1000], byte, "uint8", GPU)

    # The first allocations wait, so the package's cache gets enough blocks now.
    for block in [fresh(0) for _ in range(3)]:
        values(block)
    del block
    reader = on.cuda.current_stream() if is_default else on.cuda.Stream()
    with on.cuda.stream(reader):
        lent = on.torch.from_dlpack(fresh(2))
        on.cuda._sleep(SLOW)
        read = lent.clone()
    with without_waiting(on, reader):
        del lent
        later = fresh(5)
    assert values(later) == [5] * 1000
    with on.cuda.stream(reader):
        assert read.tolist() == [2] * 1000


@pytest.mark.parametrize("is_default", [True, False])
def test_t5_a_direct_call_does_not_wait_and_keeps_order(on, is_default):
    stream = on.cuda.current_stream() if is_default else on.cuda.Stream()
    with on.cuda.stream(stream):
        x = on.bytes(1)
        for block in [ops.relu(x), ops.square_(x)]:
            values(block)
        del block
        on.cuda._sleep(SLOW)
        with without_waiting(on, stream):
            y = ops.relu(x.fill_(3))
            target = ops.square_(x)
        assert x.tolist() == [9] * 4
    assert (values(y), values(target)) == ([3] * 4, [9] * 4)


def test_t5_no_stream_or_event_is_kept(on):
    driver, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    x, index = on.bytes(3), on.tensor([1], "int64")
    on.cuda.synchronize()
    events = 0 if on.is_real else driver.stand_in_events()
    assert driver.cuStreamCreate(ctypes.byref(handle), 1) == 0
    with on.cuda.stream(stream := on.cuda.ExternalStream(handle.value)):
        for _ in range(300):
            on.m.index_select(x, index)
        on.m.nonzero(x)
        assert on.is_real or driver.stand_in_events() == events
        y = ops.square(x)
        stream.synchronize()
    assert driver.cuStreamDestroy_v2(handle) == 0
    assert (values(ops.add(y, y)), on.m.square(x).tolist()) == ([18] * 4, [9] * 4)
    assert on.m.nonzero(x).tolist() == [[0], [1], [2], [3]]


def test_t5_the_current_device_is_left_alone(on):
    if on.cuda.device_count() < 2:
        pytest.skip("it takes two GPUs")
    x = on.bytes(3)
    on.cuda.set_device(1)
    try:
        results = [on.m.square(x), ops.square(ops.full([4], 3, "uint8", GPU))]
        assert values(results[1]) == [9] * 4
        assert on.cuda.current_device() == 1
    finally:
        on.cuda.set_device(0)
    assert results[0].tolist() == [9] * 4


def test_t14_a_failure_in_a_queued_kernel_is_raised_once_by_a_later_call(on):
    x, index = on.tensor([1, 2]), on.tensor([7], "int64")
    on.m.index_select(x, on.tensor([0], "int64"))
    on.cuda._sleep(SLOW)
    with without_waiting(on, on.cuda.current_stream()):
        on.m.index_select(x, index)
    on.cuda.synchronize()
    with pytest.raises(opwright.Error, match="earlier call .* index_select: argument `index`: .*7"):
        on.m.neg(x)
    assert on.m.neg(x).tolist() == [-1, -2]


def test_t14_each_replay_of_a_graph_reports_its_failure(on):
    x, index = on.tensor([1, 2]), on.tensor([1], "int64")
    with on.cuda.graph(graph := on.cuda.CUDAGraph()):
        y = on.m.index_select(x, index)
    graph.replay()
    assert y.tolist() == [2]
    for bad in (2, 4):
        on.m.add_(index, index)
        graph.replay()
        on.cuda.synchronize()
        with pytest.raises(opwright.Error, match=f"index_select: argument `index`: .*{bad}"):
            on.m.neg(x)


@pytest.mark.stand_ins
def test_a_gradient_can_be_captured():
    import torch_stand_in

    torch, _ = libraries(False)
    spec = next(it for it in opwright.ops._torch_specs if it["name"] == "multiply")
    x, y, seed = (
        torch.tensor(it, "float32", GPU) for it in ([[1, 2], [3, 4]], [5, 6], [[1, 1], [1, 2]])
    )
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = torch_stand_in.kernel(spec, True)([x, y, None, seed], [-2] * 3, [True] * 2)
    graph.replay()
    assert [it.tolist() for it in found] == [[[5, 6], [5, 12]], [4, 10]]


@pytest.mark.gpu
@pytest.mark.parametrize("mode", [None, "reduce-overhead"])
def test_t2_a_step_with_gradients_is_pytorchs_on_a_side_stream(mode):
    torch, m = libraries(True)

    def ours(x, weight):
        return m.swiglu(m.rms_norm(x, weight), x).sum()

    def theirs(x, weight):
        functional = torch.nn.functional
        return (functional.silu(functional.rms_norm(x, [1024], weight, 1e-6)) * x).sum()

    ours = torch.compile(ours, mode=mode, fullgraph=True) if mode else ours
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(5):
            torch.compiler.cudagraph_mark_step_begin()
            inputs = [
                torch.randn(it, device=GPU, requires_grad=True) for it in ([512, 1024], [1024])
            ]
            found, wanted = (torch.autograd.grad(it(*inputs), inputs) for it in (ours, theirs))
            torch.testing.assert_close(found, wanted, rtol=1e-3, atol=1e-3)
