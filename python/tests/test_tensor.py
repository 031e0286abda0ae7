"""A tensor as one of Python's values: numbers, text, shapes and copies."""

import copy
import math
import pickle

import numpy as np
import opwright
import pytest
import torch
from opwright import from_dlpack, ops

X = np.arange(6.0).reshape(2, 3)


def test_int_is_exact_or_an_error():
    for number in (-2.7, 1e30, 2**63 - 1, True):
        found = int(from_dlpack(np.array(number)))
        assert found == int(number) and type(found) is int
    for number in (math.nan, math.inf, 1j):
        with pytest.raises(opwright.Error, match="int: "):
            int(from_dlpack(np.array(number)))


def test_a_complex_number_keeps_its_imaginary_part():
    tensor = from_dlpack(np.array(1 + 2j))
    assert complex(tensor) == 1 + 2j
    with pytest.raises(opwright.Error, match="float: .*complex"):
        float(tensor)


@pytest.mark.parametrize("place", ["cpu", "sim:0"])
def test_one_element_is_formatted_as_a_number(place):
    tensor = from_dlpack(X).to(place)
    assert f"{ops.mean(tensor):.2f} {ops.argmax(tensor.reshape(6)):03d}" == "2.50 005"
    assert f"{tensor}" == str(tensor)
    with pytest.raises(opwright.Error, match="format: .*expected one element"):
        f"{tensor:.2f}"


def test_reshape_infers_one_size():
    tensor = from_dlpack(X)
    assert [tensor.reshape(it).shape for it in (-1, [-1], [3, -1, 1])] == [(6,), (6,), (3, 2, 1)]
    for shape in ([-1, -1], [4, -1], [0, -1], [-2, 3], [2**62, 2**62, -1]):
        with pytest.raises(opwright.Error, match="reshape: argument `shape`"):
            tensor.reshape(shape)


COPIERS = [copy.copy, copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))]


@pytest.mark.parametrize("duplicate", COPIERS)
@pytest.mark.parametrize("dtype", [torch.bool, torch.bfloat16, torch.int64, torch.complex128])
@pytest.mark.parametrize("place", ["cpu", "sim:0"])
def test_a_copy_has_the_values_and_memory_of_its_own(duplicate, dtype, place):
    matrix = torch.from_numpy(X).to(dtype)
    for source in (matrix, matrix.T, matrix[1], matrix[0], matrix[1, 1], matrix[:0]):
        original = from_dlpack(source.clone()).to(place)
        for tensor in (original, from_dlpack(source).to(place)):
            found = duplicate(tensor)
            ops.multiply_(original, np.array(False))
            assert found.place == place
            torch.testing.assert_close(torch.from_dlpack(found.to("cpu")), source, rtol=0, atol=0)


@pytest.mark.parametrize("duplicate", COPIERS)
def test_a_copy_keeps_the_kind_and_the_lod(duplicate):
    for make in (ops.to_sparse_coo, ops.to_sparse_csr, ops.to_selected_rows):
        assert repr(duplicate(make(X))) == repr(make(X))
    sequences = duplicate(from_dlpack(X).with_lod([[0, 2]]))
    assert np.asarray(ops.sequence_pool(sequences)).tolist() == [[3, 5, 7]]


def test_a_copy_passes_a_gradient_and_a_pickle_refuses_to_lose_it():
    _, [gradient] = opwright.gradients(lambda w: ops.sum(copy.deepcopy(w) * 2), [X])
    assert (np.asarray(gradient) == 2).all()
    with pytest.raises(opwright.Error, match="cannot be followed outside this package"):
        opwright.gradients(pickle.dumps, [X])
