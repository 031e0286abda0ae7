"""The package as Python sees it: signatures, errors, gradients, threads and processes."""

import inspect
import multiprocessing
import random
import subprocess
import sys
import threading
from importlib.metadata import distribution

import numpy as np
import opwright
import pytest
import torch
from cases import CASES, Draw, name
from opwright import ops
from torch.utils._pytree import tree_map_only

X = np.arange(6.0).reshape(2, 3)


def test_functions_have_the_specs_names_defaults_and_docs():
    parameters = inspect.signature(ops.sum).parameters.values()
    assert [(it.name, it.default) for it in parameters][1:] == [("axes", ()), ("keepdim", False)]
    assert ops.sum.__doc__.startswith("The sum over `axes`")
    assert np.asarray(ops.sum(x=X, keepdim=True, axes=0)).tolist() == [[3, 5, 7]]
    assert ops.cast(X, "int8").dtype == "int8"


def test_operators_take_numbers_arrays_and_tensors():
    tensor = opwright.from_dlpack(X)
    np.testing.assert_array_equal((1 - tensor * 2) / torch.tensor(4.0) + X, (1 - X * 2) / 4 + X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.add(X, "3"), "add: .*`y`.*found str"),
        (lambda: ops.add(X, X.T), r"add: .*\[3, 2\].*\[2, 3\]"),
        (lambda: ops.sum(X, [0.5]), "sum: .*`axes`.*found float"),
        (lambda: ops.cast(X, "float"), "cast: .*`dtype`.*float"),
        (lambda: ops.concat(X), "concat: .*`xs`.*a list"),
        (lambda: ops.full([2**40, 2**20], 0), "full: .*too large"),
        (lambda: opwright.from_dlpack(X).to("moon:0"), "moon"),
    ],
)
def test_an_error_names_the_op_the_argument_and_the_cause(call, message):
    with pytest.raises(opwright.Error, match=message):
        call()


def test_no_argument_causes_a_crash_or_a_panic():
    numbers = [0, -1, 1, 2**31 - 1, -(2**31), 2**63 - 1, -(2**63), 2**64, 1e308, float("nan"), 1j]
    arrays = [np.empty(shape) for shape in [0, (0, 3), (3, 0), (0, 0, 0, 0), (1,) * 8, (1,) * 40]]
    arrays += [np.ones(3, dtype) for dtype in ["bool", "int8", "uint16", "complex64", "O", ">f4"]]
    arrays += [
        np.array(-1),
        np.array([2**62]),
        np.broadcast_to(1.0, (3, 4)),
        np.ones(9, "u1")[1:].view("f4"),
    ]
    arrays += [ops.to_sparse_csr(X), torch.ones(2, device="meta"), torch.eye(2).to_sparse()]
    odd = [None, "", "\0", "cuda:99", b"x", {}, [], [[]], [None], object(), range(10**18), True]
    debris = [*numbers, *arrays, *odd, *([it] * 2 for it in [*numbers, *arrays])]

    choices, refused = random.Random(1), 0
    for op, case in CASES.items():
        for seed in range(150):
            arguments = list(
                tree_map_only(torch.dtype, name, case.arguments(Draw(seed, torch.float32)))
            )
            arguments[choices.randrange(len(arguments))] = choices.choice(debris)
            if op in ("full", "arange", "pad", "adaptive_avg_pool2d") and "2147483647" in repr(
                arguments
            ):
                continue  # It is a fair request for gigabytes.
            try:
                getattr(ops, op)(*arguments)
            except opwright.Error as error:
                assert "panic" not in str(error), (op, arguments)
                refused += 1
    assert refused > 50 * len(CASES)


def test_gradients_of_a_function():
    loss, (for_x, for_y) = opwright.gradients(lambda x, y: ops.sum(x * x * y), [X, np.array(2.0)])
    assert (np.asarray(loss), np.asarray(for_y)) == (110, 55)
    np.testing.assert_array_equal(for_x, 4 * X)


def test_a_gradient_is_not_lost_to_another_library():
    _, [gradient] = opwright.gradients(lambda w: ops.sum(X * w), [X.copy()])
    np.testing.assert_array_equal(gradient, X)
    for leave in (np.exp, torch.from_dlpack):
        with pytest.raises(opwright.Error, match="cannot be followed outside this package"):
            opwright.gradients(lambda w, leave=leave: ops.sum(leave(w * 2)), [X])
    _, [gradient] = opwright.gradients(lambda w: ops.sum(w * np.square(w.detach())), [X])
    np.testing.assert_array_equal(gradient, X * X)


def test_one_element_is_a_number_or_a_truth():
    half = opwright.from_dlpack(np.array([0.5], "float32"))
    assert (float(half), int(half * 5), bool(half), bool(half * 0)) == (0.5, 2, True, False)
    with pytest.raises(opwright.Error, match="expected one element"):
        bool(opwright.from_dlpack(X))


def test_a_long_kernel_lets_other_threads_run():
    x, calls, limit = np.ones(1 << 20), 0, 200
    has_run = threading.Event()
    go = threading.Event()
    other = threading.Thread(target=lambda: go.wait() and has_run.set())
    interval = sys.getswitchinterval()
    other.start()
    # Now the interpreter never takes the GIL from this thread.
    sys.setswitchinterval(1000)
    try:
        go.set()
        while not has_run.is_set() and calls < limit:
            ops.exp(x)
            calls += 1
    finally:
        sys.setswitchinterval(interval)
        other.join()
    assert calls < limit


def large_sum():
    assert np.asarray(ops.sum(ops.add(np.ones(1 << 20), np.ones(1)))) == 1 << 21


@pytest.mark.filterwarnings("ignore:.*fork")
def test_ops_work_after_a_fork_beside_a_busy_thread():
    is_over = threading.Event()

    def keep_busy():
        while not is_over.is_set():
            large_sum()

    large_sum()
    busy = threading.Thread(target=keep_busy)
    busy.start()
    try:
        for _ in range(5):
            child = multiprocessing.get_context("fork").Process(target=large_sum, daemon=True)
            child.start()
            child.join(60)
            assert child.exitcode == 0
    finally:
        is_over.set()
        busy.join()


def test_the_wheel_uses_the_stable_abi():
    assert "Tag: cp310-abi3-" in distribution("opwright").read_text("WHEEL")


def test_the_stubs_catch_a_wrong_call(tmp_path):
    (tmp_path / "user.py").write_text(
        "import opwright\n"
        "x = opwright.ops.full([2], 1.0)\n"
        "shape: tuple[int, ...] = opwright.ops.sort(x + 1, descending=True)[0].shape\n"
        "x -= opwright.ops.pow(-x, 2) ** 2 @ abs(x) * (~(x == 1) & (0 < x) | True)\n"
        "opwright.ops.sum(x, keepdims=True)\n"
    )
    command = [sys.executable, "-m", "mypy", "--strict", "--no-error-summary", "user.py"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    errors = [line for line in printed.stdout.splitlines() if "error" in line]
    assert len(errors) == 1 and errors[0].startswith("user.py:5") and "keepdims" in errors[0]
