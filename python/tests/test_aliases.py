"""Gradients of memory that is reached by more than one array or tensor."""

import operator
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import opwright
import pytest
import torch
from opwright import from_dlpack, ops


def gradient(function, parameter):
    return np.asarray(opwright.gradients(function, [parameter])[1][0]).tolist()


@pytest.mark.parametrize("as_parameter", [np.asarray, torch.from_numpy, from_dlpack])
@pytest.mark.parametrize("as_operand", [np.asarray, torch.from_numpy, from_dlpack])
def test_a_parameter_is_known_by_its_bytes(as_parameter, as_operand):
    memory = np.array([1.0, 3.0])
    parameter, alias = as_parameter(memory), as_operand(memory)
    assert gradient(lambda _: ops.sum(ops.multiply(alias, alias)), parameter) == [2, 6]
    assert gradient(lambda w: ops.sum(alias * w), parameter) == [2, 6]


def test_a_view_or_a_copy_of_a_parameters_bytes_has_a_gradient():
    memory = np.array([[1.0, 2.0], [3.0, 4.0]])
    alias = from_dlpack(memory)
    assert gradient(lambda _: ops.sum(ops.square(memory.T[1, ::-1])), memory) == [[0, 4], [0, 8]]
    for made in (alias.copy, lambda: alias.to("sim:0"), lambda: -alias * -1):
        assert gradient(lambda _, made=made: ops.sum(made()), memory) == [[1, 1], [1, 1]]
    _, [found] = opwright.gradients(lambda _: alias, [memory], [memory * 2])
    np.testing.assert_array_equal(found, memory * 2)


def exported(array):
    """A tensor of the package's own memory, and an array that shares it."""
    tensor = from_dlpack(array).copy()
    return tensor, np.from_dlpack(tensor)


# Each gives an operand with the array's values, and an array through which NumPy writes that.
SHARERS = [
    lambda it: (it, it),
    lambda it: (torch.from_numpy(it), it),
    lambda it: (from_dlpack(it), it),
    exported,
]


def elsewhere(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


@pytest.mark.parametrize("write", [ops.add_, ops.copy_, operator.iadd])
@pytest.mark.parametrize("share", SHARERS)
@pytest.mark.parametrize("run", [lambda function, *given: function(*given), elsewhere])
def test_a_followed_value_is_not_written_into_shared_memory(write, share, run):
    total, memory = share(np.zeros(2))
    with pytest.raises(opwright.Error, match="argument `.*`: another library shares its memory"):
        gradient(lambda w: run(write, total, w * w), np.array([1.0, 3.0]))
    assert not memory.any()


def test_memory_is_no_longer_shared_once_its_export_is_gone():
    total = exported(np.zeros(2))[0]
    assert gradient(lambda w: ops.sum(ops.add_(total, w * w)), np.array([1.0, 3.0])) == [2, 6]


@pytest.mark.parametrize("share", SHARERS)
def test_a_buffer_can_be_refilled(share):
    (batch, values), (chosen, indices) = share(np.zeros(2)), share(np.zeros(1, "int64"))

    def loss(w):
        total = 0
        for step in (0, 1):
            values[:], indices[:] = step + 1, step
            total = total + ops.sum(w * batch) + ops.sum(ops.index_select(w, chosen))
        ops.neg_(values)
        return total

    assert gradient(loss, np.ones(2)) == [4, 4]


def test_an_inner_parameter_is_a_constant_of_the_outer_tape():
    inner = np.array([1.0, 3.0])

    def loss(w):
        value, _ = opwright.gradients(lambda v: ops.sum(v * w), [inner])
        inner[:] = 0
        return value

    assert gradient(loss, np.ones(2)) == [1, 3]


@pytest.mark.parametrize("share", SHARERS)
def test_a_gradient_does_not_pass_another_threads_use_of_the_bytes(share):
    parameter, memory = share(np.array([1.0, 3.0]))
    for alias in (memory, memory[1:], from_dlpack(memory)):
        with pytest.raises(opwright.Error, match="square: .*another thread"):
            gradient(lambda _, alias=alias: ops.sum(elsewhere(ops.square, alias)), parameter)


@pytest.mark.parametrize("leave", [np.asarray, pickle.dumps])
def test_another_thread_cannot_export_what_the_function_hands_it(leave):
    memory = np.array([1.0, 3.0])
    shared = [lambda w: elsewhere(leave, w), lambda w: elsewhere(leave, w * w)]
    cases = [(loss, it) for loss in shared for it in (memory, from_dlpack(memory).copy())]
    cases.append((lambda w: elsewhere(lambda: leave(w.reshape([2, 1]) * 2)), memory))
    for loss, parameter in cases:
        with pytest.raises(opwright.Error, match="cannot be followed outside this package"):
            gradient(loss, parameter)


@pytest.mark.parametrize("share", SHARERS)
def test_another_thread_serves_saves_and_differentiates_the_parameters(share):
    parameter, memory = share(np.array([1.0, 3.0]))
    alias, out = from_dlpack(memory), np.zeros(2)

    def serve():
        for it in (parameter, alias, memory):
            pickle.dumps(it)
            ops.copy_(out, ops.square(it))
            assert np.asarray(ops.square(it)).tolist() == out.tolist() == [1, 9]
            assert gradient(lambda v: ops.sum(v * memory), it) == [2, 6]

    def loss(w):
        elsewhere(serve)
        return ops.sum(w * alias)

    assert gradient(loss, parameter) == [2, 6]


def test_a_second_derivative_knows_the_bytes_too():
    memory = np.array([1.0, 3.0])

    def slope(_):
        return ops.sum(opwright.gradients(lambda w: ops.sum(w * w * memory), [memory])[1][0])

    assert gradient(slope, memory) == [6, 18]


def test_bytes_that_are_followed_only_in_part_are_refused():
    memory = np.arange(4.0)
    for alias in (memory, memory[1:3], memory[:2].view("float32")):
        with pytest.raises(opwright.Error, match="sum: argument `x`: .*overlaps"):
            gradient(lambda _, alias=alias: ops.sum(alias), memory[:2])


def test_other_columns_of_a_parameters_array_are_constants():
    table = np.arange(8.0).reshape(2, 4)
    assert gradient(lambda w: ops.sum(w * table[:, 2:]), table[:, :2]) == [[2, 3], [6, 7]]


def test_each_of_two_imports_of_one_array_is_an_argument_of_its_own():
    memory = np.array([1.0, 3.0])
    _, found = opwright.gradients(lambda a, b: ops.sum(a * b * 2 + b), [memory, memory])
    assert [np.asarray(it).tolist() for it in found] == [[2, 6], [3, 7]]
    with pytest.raises(opwright.Error, match="overlaps"):
        opwright.gradients(lambda a, b: ops.sum(memory), [memory, memory])
    with pytest.raises(opwright.Error, match="shares its memory"):
        opwright.gradients(lambda a, b: ops.sum(ops.square_(a) * b), [memory, memory])


@pytest.mark.parametrize("write", [ops.neg_, np.ndarray.sort])
def test_a_write_to_a_constant_that_is_exported_after_its_use_is_refused(write):
    factors = from_dlpack(np.array([3.0, 1.0])).copy()

    def loss(w, touch):
        result = ops.sum(w * factors)
        touch(np.from_dlpack(factors))
        return result

    assert gradient(lambda w: loss(w, np.sum), np.ones(2)) == [3, 1]
    with pytest.raises(opwright.Error, match="written in place after the call"):
        gradient(lambda w: loss(w, write), np.ones(2))


def test_a_detached_input_of_a_registered_op_is_a_constant():
    x = torch.tensor([1.0, 3.0], requires_grad=True)
    opwright.register_torch().multiply(x, x.detach()).sum().backward()
    assert x.grad.tolist() == [1, 3]
