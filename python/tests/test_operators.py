"""Python's operators on tensors, against NumPy's and PyTorch's."""

import operator

import numpy as np
import opwright
import pytest
import torch
from opwright import from_dlpack, ops

ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.truediv, operator.pow]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
IN_PLACE = [operator.iadd, operator.isub, operator.imul, operator.itruediv, operator.ipow]
LIBRARIES = [from_dlpack, np.asarray, torch.from_numpy]
X, Y = np.array([1.0, 2.0, 4.0]), np.array([2.0, 2.0, 0.5])


def values(tensor):
    assert isinstance(tensor, opwright.Tensor)
    return np.asarray(tensor.to("cpu")).tolist()


@pytest.mark.parametrize("place", ["cpu", "sim:0"])
def test_a_loop_over_parameters_updates_them(place):
    parameters = [from_dlpack(X.copy()).to(place)]
    _, gradients = opwright.gradients(lambda w: ops.sum(w * w), parameters)
    for parameter, gradient in zip(parameters, gradients):
        parameter -= 0.25 * gradient
    assert values(parameters[0]) == [0.5, 1, 2]


@pytest.mark.parametrize("update", IN_PLACE)
@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("place", ["cpu", "sim:0"])
def test_an_augmented_assignment_writes_its_target(update, library, place):
    memory = X.copy()
    target = library(memory)
    assert update(target, from_dlpack(Y).to(place)) is target
    np.testing.assert_allclose(memory, update(X.copy(), Y))


@pytest.mark.parametrize("update", IN_PLACE)
@pytest.mark.parametrize("other", [2, 0.5, np.float32(2), Y, torch.from_numpy(Y)], ids=repr)
def test_an_augmented_assignment_takes_numbers_and_arrays(update, other):
    memory = X.astype("float16")
    update(from_dlpack(memory), other)
    np.testing.assert_allclose(memory, update(X.copy(), np.asarray(other)), rtol=1e-3)


@pytest.mark.parametrize("library", LIBRARIES)
def test_an_augmented_assignment_reads_an_overlapping_operand_first(library):
    memory = np.arange(100_000.0)
    operator.iadd(library(memory[1:]), from_dlpack(memory[:-1]))
    np.testing.assert_array_equal(memory[1:], np.arange(1, 199_999, 2))


@pytest.mark.parametrize("library", LIBRARIES)
def test_an_augmented_assignment_that_cannot_write_raises(library):
    for memory, other, cause in [(np.ones(3, "int64"), X, "into int64"), (np.ones(1), X, "shape")]:
        with pytest.raises(opwright.Error, match=cause):
            operator.imul(library(memory), from_dlpack(other))
        assert (memory == 1).all()


def test_an_augmented_assignment_keeps_pytorchs_autograd_right():
    with pytest.raises(opwright.Error, match="requires a gradient"):
        operator.isub(torch.ones(3, requires_grad=True), from_dlpack(X))


def test_a_matrix_product_in_place_writes_or_raises():
    memory, swap = np.array([[1.0, 2.0]]), from_dlpack(np.array([[0.0, 1.0], [1.0, 0.0]]))
    assert operator.imatmul(memory, swap) is memory and memory.tolist() == [[2, 1]]
    with pytest.raises(opwright.Error, match="no in-place form"):
        operator.imatmul(from_dlpack(memory), swap)


@pytest.mark.parametrize("apply", ARITHMETIC + COMPARISONS)
@pytest.mark.parametrize(
    "other", [2, 2.0, np.int8(2), np.float32(2), np.True_, Y, torch.from_numpy(Y)], ids=repr
)
@pytest.mark.parametrize("place", ["cpu", "sim:0"])
def test_an_operator_is_element_wise_from_either_side(apply, other, place):
    tensor, plain = from_dlpack(X).to(place), np.asarray(other)
    np.testing.assert_allclose(values(apply(tensor, other)), apply(X, plain))
    np.testing.assert_allclose(values(apply(other, tensor)), apply(plain, X))


def test_a_comparison_is_a_truth_or_a_mask():
    tensor = from_dlpack(X)
    assert [bool(ops.argmax(tensor) == it) for it in (2, 1)] == [True, False]
    assert values(Y * (tensor == 2)) == [0, 2, 0]
    assert values(tensor == from_dlpack(Y)) == [False, True, False]


@pytest.mark.parametrize("compare", COMPARISONS)
@pytest.mark.parametrize(
    ("array", "number"),
    [
        (np.array([44, 255], "uint8"), 300),
        (np.array([44, 255], "uint8"), -1),
        (np.array([0.1, 1], "float16"), 0.1),
        (np.array([0.1, 1], "float32"), 0.1),
        (np.array([1, 2]), 1.5),
    ],
    ids=repr,
)
def test_a_number_compares_as_in_numpy(compare, array, number):
    assert values(compare(from_dlpack(array), number)) == compare(array, number).tolist()


def test_equality_with_what_holds_no_numbers_is_false_and_with_a_list_an_error():
    tensor = from_dlpack(X)
    assert tensor not in [None, "text", object()]
    for other in (X.tolist(), tuple(X), range(3)):
        with pytest.raises(opwright.Error, match="equal: .*expected a tensor"):
            operator.eq(tensor, other)


def test_a_tensor_is_a_key_by_its_identity():
    first, second = from_dlpack(X), from_dlpack(X)
    assert {first: 1, second: 2}[second] == 2


def test_unary_operators_and_the_matrix_product():
    tensor = from_dlpack(X - 2)
    assert [values(it) for it in (-tensor, +tensor, abs(tensor))] == [
        [1, 0, -2],
        [-1, 0, 2],
        [1, 0, 2],
    ]
    square = np.array([[1.0, 2.0], [3.0, 4.0]])
    for library in LIBRARIES:
        assert values(from_dlpack(square) @ library(square.T)) == [[5, 11], [11, 25]]
        assert values(library(square) @ from_dlpack(square.T)) == [[5, 11], [11, 25]]


def test_a_numpy_scalar_is_a_number():
    halves = from_dlpack(X.astype("float16"))
    assert (halves / X.max()).dtype == (halves * np.float32(2)).dtype == "float16"
    assert values(halves * np.complex64(1j)) == values(np.clongdouble(1j) * halves) == [1j, 2j, 4j]
    assert values(ops.full([1], np.complex64(1j))) == [1j]
    tenth = from_dlpack(np.array([0.1], "float32"))
    assert np.float64(0.1) == tenth and tenth == np.float64(0.1)
    assert ops.full([1], np.True_).dtype == "bool"


@pytest.mark.parametrize("dtype", ["int8", "float16", "float64"])
@pytest.mark.parametrize("place", ["cpu", "sim:0"])
def test_a_broadcast_input_takes_a_number(dtype, place):
    tensor = from_dlpack(X.astype(dtype)).to(place)
    results = [ops.pow(tensor, 2), ops.subtract(np.int64(5), tensor), ops.where(X > 1, tensor, 0)]
    assert [values(it) for it in results] == [[1, 4, 16], [4, 3, 1], [0, 2, 4]]
    assert {(it.dtype, it.place) for it in results} == {(dtype, place)}
    assert values(ops.maximum_(tensor, 3)) == [3, 3, 4]


def test_a_number_that_would_change_is_refused():
    small, half = from_dlpack(np.ones(1, "uint8")), from_dlpack(np.ones(1, "float16"))
    for call in (lambda: small**256, lambda: ops.maximum(small, -1), lambda: ops.add(half, 1e5)):
        with pytest.raises(opwright.Error, match="out of range for"):
            call()
    assert values(ops.multiply(X, 0.1)) == (X * 0.1).tolist()


def test_numpys_functions_still_take_a_tensor():
    tensor, out = from_dlpack(X), np.zeros(3)
    assert type(np.exp(tensor)) is type(np.add(tensor, [1])) is np.ndarray
    assert np.sum(tensor) == 7
    assert np.subtract(Y, tensor, out=out).tolist() == [1, 0, -3.5]
    assert np.add(Y, tensor, out=out, where=ops.isnan(tensor)).tolist() == [1, 0, -3.5]


@pytest.mark.parametrize("name", ["and", "or", "xor"])
@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("place", ["cpu", "sim:0"])
def test_masks_combine(name, library, place):
    apply, update = getattr(operator, f"__{name}__"), getattr(operator, f"i{name}")
    left, right = np.array([False, False, True, True]), np.array([False, True, False, True])
    mask, expected = from_dlpack(right).to(place), apply(left, right).tolist()
    assert values(apply(library(left), mask)) == values(apply(mask, library(left))) == expected
    assert values(apply(True, ~mask)) == apply(True, ~right).tolist()
    target = library(left)
    assert update(target, mask) is target and left.tolist() == expected
    with pytest.raises(opwright.Error, match="argument `x`: it has shape"):
        update(library(left[:1]), mask)


def test_only_bools_are_masks():
    mask, whole = from_dlpack(X) > 1, from_dlpack(np.arange(3))
    for call, start in [
        (lambda: ~whole, "not: argument `x`"),
        (lambda: whole & mask, "and: argument `x`"),
        (lambda: mask | 2, "or: argument `y`"),
        (lambda: operator.ixor(mask, X), "xor: argument `y`"),
    ]:
        with pytest.raises(opwright.Error, match=f"logical_{start}: .* take bools"):
            call()


@pytest.mark.parametrize("update", [operator.isub, ops.subtract_])
def test_a_parameter_of_pytorchs_is_updated_under_no_grad(update):
    parameter = torch.nn.Parameter(torch.from_numpy(X.copy()))
    loss = (parameter * parameter).sum()
    with torch.no_grad():
        update(parameter, ops.multiply(parameter, 0.5))
    assert parameter.tolist() == [0.5, 1, 2] and parameter.requires_grad
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
