"""The standard ops as ops of PyTorch, and seeded calls of them."""

import opwright
import torch
from cases import CASES, Case, Draw
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

ops = opwright.register_torch()

WITH_DROPOUT = CASES | {"dropout": Case(lambda draw: (draw.tensor([3, 4]), 0.25, True), None)}
SPECS = {it["name"]: it for it in opwright.ops._torch_specs}
DIFFERENTIABLE = [name for name, spec in SPECS.items() if spec["is_differentiable"]]
# A tensor of PyTorch has no LoD.
DIFFERENTIABLE.remove("sequence_pool")


def arguments_of(op, seed, requires_grad):
    arguments = WITH_DROPOUT[op].arguments(Draw(seed, torch.float64))
    return tree_map_only(
        torch.Tensor,
        lambda it: it.requires_grad_(requires_grad and it.is_floating_point()),
        arguments,
    )


def as_function(op, arguments):
    """Gives the call as a function of its tensors, with the same random numbers each time, and those tensors."""
    leaves, nesting = tree_flatten(arguments)

    def call(*tensors):
        given = iter(tensors)
        filled = [next(given) if isinstance(it, torch.Tensor) else it for it in leaves]
        if SPECS[op]["is_random"]:
            torch.manual_seed(0)
        results = getattr(ops, op)(*tree_unflatten(filled, nesting))
        return tuple(results) if isinstance(results, list) else results

    return call, [it for it in leaves if isinstance(it, torch.Tensor)]
