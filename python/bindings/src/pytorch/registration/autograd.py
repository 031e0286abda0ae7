"""The steps of `autograd.rs` for a call that a mode, a subclass or a transform has a part in."""

import functools
import types
from typing import Any

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

from . import Rule, native, untraced
from .groups import flatten, map_groups
from .operators import Gradient, Operator

# These keys have either had their turn when an op reaches autograd, or do nothing for our ops.
_IDLE_KEYS = [
    "AutogradFunctionality",
    "AutocastCPU",
    "AutocastCUDA",
    "ADInplaceOrView",
    "BackendSelect",
]


def kernel(operator: Operator, gradient: Gradient | None) -> Any:
    """Gives the kernel of `operator` for the autograd keys."""
    return Rule(
        operator.spec.name,
        operator.kernel,
        gradient and gradient.kernel,
        Detours(operator, gradient),
    )


class Detours:
    """`torch.compile` must not trace these methods, which may run between two of its graphs."""

    def __init__(self, operator: Operator, gradient: Any) -> None:
        self.operator, self.gradient = operator, gradient
        # Unlike `torch.autograd.Function`, this base works inside the dispatcher under `torch.func`.
        base = torch.autograd.function._SingleLevelFunction
        methods = {
            "forward": staticmethod(Rule.forward),
            "backward": staticmethod(untraced(Rule.backward)),
            "_compiled_autograd_key": staticmethod(torch.autograd.Function._compiled_autograd_key),
        }
        node: Any = type(operator.name, (base,), methods)
        # The engine then calls Rust at once, and only compiled autograd passes through Python.
        node._backward_cls.apply = property(functools.partial(types.MethodType, Rule.backward))
        self.apply = node.apply

    @staticmethod
    @functools.cache
    @untraced
    def are_plain(bits: int) -> bool:
        keys = DispatchKeySet.from_raw_repr(bits)
        for name in _IDLE_KEYS:
            keys = keys.remove(getattr(DispatchKey, name))
        return keys.highestPriorityTypeId() in (DispatchKey.CPU, DispatchKey.CUDA)

    @untraced
    def refuse_tangents(self, arguments: tuple[Any, ...]) -> None:
        for tensor in flatten(self.operator.split(arguments).inputs)[0]:
            if tensor is not None and forward_ad.unpack_dual(tensor).tangent is not None:
                raise native.Error(
                    f"{self.operator.spec.name}: it has no derivative in forward mode"
                )

    @untraced
    def apply_under_transforms(self, *arguments: Any) -> Any:
        with enable_single_level_autograd_function():
            return self.apply(*arguments)

    @untraced
    def redispatch(self, keys: Any, arguments: tuple[Any, ...]) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return self.operator.overload.redispatch(
                keys & torch._C._after_autograd_keyset, *arguments
            )

    @untraced
    def redispatch_in_node(self, keys: Any, arguments: tuple[Any, ...]) -> Any:
        if not torch._C._are_functorch_transforms_active():
            return self.redispatch(keys, arguments)
        # A node turns both modes of differentiation off, but an outer transform has its turn further down.
        with torch.enable_grad(), forward_ad._set_fwd_grad_enabled(True):
            return self.redispatch(keys, arguments)

    @untraced
    def placeholder(self, shape: Any, dtype: Any, device: Any) -> Any:
        """Gives a tensor that stands for one that was not saved."""
        return torch.empty((), dtype=dtype, device=device).expand(shape)

    @untraced
    def differentiate(self, *given: Any) -> Any:
        arguments = self.gradient.split(given)
        # The dispatcher resolves no lazy tensor in a list that may have None, and a seed may be sparse.
        inputs = map_groups(_resolved, arguments.inputs)
        return self.gradient.overload(*arguments._replace(inputs=inputs).joined())


def _resolved(tensor: Any) -> Any:
    if tensor.layout != torch.strided:
        return tensor.to_dense()
    if tensor._is_zerotensor():
        return tensor.clone()
    return tensor.resolve_conj().resolve_neg() if tensor.is_conj() or tensor.is_neg() else tensor
