"""Gradients of memory that is reached by more than one array or tensor."""

import operator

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


@pytest.mark.parametrize("write", [ops.add_, ops.copy_, operator.iadd])
@pytest.mark.parametrize("library", [np.asarray, torch.from_numpy])
def test_an_array_that_a_parameter_was_written_into_is_followed(write, library):
    def loss(w):
        total = library(np.zeros(2))
        write(total, w * w)
        return ops.sum(total)

    assert gradient(loss, np.array([1.0, 3.0])) == [2, 6]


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
    for ambiguous in (lambda a, b: ops.sum(memory), lambda a, b: ops.sum(ops.square_(a) * b)):
        with pytest.raises(opwright.Error, match="overlaps"):
            opwright.gradients(ambiguous, [memory, memory])


@pytest.mark.parametrize("as_operand", [np.asarray, from_dlpack])
def test_a_write_to_bytes_that_the_gradient_needs_is_refused(as_operand):
    factors = np.array([1.0, 3.0])
    operand = as_operand(factors)

    def loss(w):
        result = ops.sum(w * operand)
        ops.neg_(factors[1:])
        return result

    with pytest.raises(opwright.Error, match="written in place after the call"):
        gradient(loss, np.ones(2))


def test_a_detached_input_of_a_registered_op_is_a_constant():
    x = torch.tensor([1.0, 3.0], requires_grad=True)
    opwright.register_torch().multiply(x, x.detach()).sum().backward()
    assert x.grad.tolist() == [1, 3]
