"""The standard ops as ops of PyTorch, and seeded calls of them."""

import opwright
import torch
from cases import CASES, Case, Draw
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

ops = opwright.register_torch()


def q8_0(draw):
    """Three rows of one block each, with small scales."""
    return draw.tensor([3, 34], 0, 40, torch.uint8)


# PyTorch has no op that gives the same values as these.
WITHOUT_PEER = {
    "dropout": lambda draw: (draw.tensor([3, 4]), 0.25, True),
    "multinomial": lambda draw: (draw.tensor([3, 4]),),
    "quantized_embedding": lambda draw: (draw.indices([2], 3), q8_0(draw), "q8_0"),
    "quantized_linear": lambda draw: (
        draw.tensor([2, 32]),
        q8_0(draw),
        draw.tensor([3]),
        "q8_0",
        True,
    ),
}
ALL_CASES = CASES | {op: Case(arguments, None) for op, arguments in WITHOUT_PEER.items()}
SPECS = {it["name"]: it for it in opwright.ops._torch_specs}
DIFFERENTIABLE = [name for name, spec in SPECS.items() if spec["is_differentiable"]]
# A tensor of PyTorch has no LoD.
DIFFERENTIABLE.remove("sequence_pool")
# The one takes no floats, and the other gives none.
DIFFERENTIABLE.remove("quantized_embedding")
DIFFERENTIABLE.remove("multinomial")


def arguments_of(op, seed, requires_grad):
    arguments = ALL_CASES[op].arguments(Draw(seed, torch.float64))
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
