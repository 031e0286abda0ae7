"""Checks the package that the argument names, which was built without the standard ops."""

import importlib
import operator
import pickle
import sys

import numpy as np
import pytest
import torch

package = importlib.import_module(sys.argv[1])
array = np.array([1.0, 2.0])
tensor = package.from_dlpack(array.copy())

for name in ("eq", "ne", "lt", "le", "gt", "ge", "add", "pow", "matmul"):
    for operands in [(tensor, 2), (2, tensor), (tensor, tensor), (array, tensor)]:
        with pytest.raises(package.Error, match="standard-ops"):
            getattr(operator, name)(*operands)
for target in (tensor, torch.ones(2)):
    with pytest.raises(package.Error, match="standard-ops"):
        operator.isub(target, tensor)

assert operator.iadd(array, tensor) is array and array.tolist() == [2, 4]
assert np.asarray(pickle.loads(pickle.dumps(tensor))).tolist() == [1, 2]
assert type(pickle.loads(pickle.dumps(package.Error("in a worker")))) is package.Error
