"""Puts a call into PyTorch's graph, with only the tensors that its backward op reads."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

from . import Shortcut, native, untraced
from .groups import flatten, owners, regroup
from .operators import Arguments, Function, Gradient, Operator

# These keys have either had their turn when an op reaches autograd, or do nothing for our ops.
_IDLE_KEYS = [
    "AutogradFunctionality",
    "AutocastCPU",
    "AutocastCUDA",
    "ADInplaceOrView",
    "BackendSelect",
]


@functools.cache
@untraced
def _are_plain(bits: int) -> bool:
    """Whether no mode, subclass, transform or lazy view stands between these keys and a kernel."""
    keys = DispatchKeySet.from_raw_repr(bits)
    for name in _IDLE_KEYS:
        keys = keys.remove(getattr(DispatchKey, name))
    return keys.highestPriorityTypeId() in (DispatchKey.CPU, DispatchKey.CUDA)


def _is_plain(tensors: Sequence[Any]) -> bool:
    """Whether a kernel may be called on `tensors` without the dispatcher."""
    bits = torch._C._dispatch_tls_local_include_set().raw_repr()
    for tensor in tensors:
        if tensor is not None:
            bits |= torch._C._dispatch_keys(tensor).raw_repr()
    return forward_ad._current_level < 0 and not torch.is_grad_enabled() and _are_plain(bits)


class _Call:
    """A call on its way through autograd. It learns the counts of its outputs when it runs."""

    __slots__ = ("arguments", "input_counts", "keys", "output_counts")

    def __init__(self, keys: Any, arguments: Arguments, input_counts: list[int]) -> None:
        self.keys, self.arguments, self.input_counts = keys, arguments, input_counts
        self.output_counts: list[int] = []


class _Rule:
    """How one op of PyTorch's is differentiated."""

    def __init__(self, operator: Operator, gradient: Gradient) -> None:
        self.operator, self.gradient = operator, gradient
        # Unlike `torch.autograd.Function`, this base works inside the dispatcher under `torch.func`.
        base = torch.autograd.function._SingleLevelFunction
        methods = {"forward": self._forward, "backward": untraced(self.backward)}
        node: Any = type(
            operator.name, (base,), {name: staticmethod(it) for name, it in methods.items()}
        )
        self._apply = node.apply

    def save(self, ctx: Any, call: _Call, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        raise NotImplementedError

    def backward(self, ctx: Any, *seeds: Any) -> tuple[Any, ...]:
        raise NotImplementedError

    def kernel(self) -> Any:
        """Gives the op's kernel for the autograd keys."""
        return Shortcut(self.operator.kernel, _are_plain, untraced(self._call))

    def _call(self, keys: Any, *given: Any) -> Any:
        operator = self.operator
        arguments = operator.split(given)
        tensors, counts = flatten(arguments.inputs)
        if forward_ad._current_level >= 0 and any(map(_has_tangent, tensors)):
            raise native.Error(f"{operator.spec.name}: it has no derivative in forward mode")
        if not (torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors)):
            return self._below_autograd(keys, given)
        if operator.spec.written:
            raise native.Error(
                f"{operator.spec.name}: an input requires a gradient, but an in-place op has none; "
                "use the form that is not in place, or `torch.no_grad`"
            )
        call = _Call(keys, arguments, counts)
        if torch._C._are_functorch_transforms_active():
            with enable_single_level_autograd_function():
                outputs = self._apply(call, *tensors)
        else:
            outputs = self._apply(call, *tensors)
        return operator.result(regroup(outputs, call.output_counts))

    def _below_autograd(self, keys: Any, arguments: Sequence[Any]) -> Any:
        if _are_plain(keys.raw_repr()):
            return self.operator.kernel(*arguments)
        with torch._C._AutoDispatchBelowAutograd():
            return self.operator.overload.redispatch(
                keys & torch._C._after_autograd_keyset, *arguments
            )

    def _forward(self, ctx: Any, call: _Call, *inputs: Any) -> tuple[Any, ...]:
        if torch._C._are_functorch_transforms_active():
            # A node turns both modes off, but an outer transform has its turn further down.
            with torch.enable_grad(), forward_ad._set_fwd_grad_enabled(True):
                result = self._below_autograd(call.keys, call.arguments.joined())
        else:
            result = self._below_autograd(call.keys, call.arguments.joined())
        outputs, call.output_counts = flatten(self.operator.outputs(result))
        ctx.set_materialize_grads(False)
        ctx.seed, ctx.attrs = call.arguments.seed, call.arguments.attrs
        self.save(ctx, call, inputs, outputs)
        return tuple(outputs)

    def differentiate(
        self, ctx: Any, tensors: list[Any], lower_orders: list[bool]
    ) -> tuple[Any, ...]:
        """Calls the gradient op on `tensors`, and gives what a node's `backward` must."""
        wanted = ctx.needs_input_grad[1:]
        # A gradient is often a view of its seed. Only autograd itself may be given one.
        call = self.gradient.kernel.giving_views if _is_plain(tensors) else self.gradient.overload
        found = iter(call(*ctx.seed, tensors, ctx.counts, [*lower_orders, *wanted], *ctx.attrs))
        return (None, *[next(found) if is_wanted else None for is_wanted in wanted])


def _has_tangent(tensor: Any) -> bool:
    return tensor is not None and forward_ad.unpack_dual(tensor).tangent is not None


class FunctionRule(_Rule):
    def __init__(self, function: Function, gradient: Gradient) -> None:
        super().__init__(function, gradient)
        spec, kernel = function.spec, function.kernel
        self._is_saved = [kernel.saves_input(index) for index in range(spec.inputs)]
        self._is_saved += [kernel.saves_output(index) for index in range(len(spec.returns))]

    def save(self, ctx: Any, call: _Call, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        if not self.operator.spec.is_differentiable:
            return
        ctx.counts = call.input_counts + call.output_counts
        saved = []
        # For each tensor, this has None if it is saved, and otherwise all that the gradient needs of it.
        ctx.unsaved = unsaved = []
        for tensor, group in zip((*inputs, *outputs), owners(ctx.counts)):
            if self._is_saved[group]:
                saved.append(tensor)
                unsaved.append(None)
            else:
                unsaved.append((tensor.shape, tensor.dtype, tensor.device))
        ctx.save_for_backward(*saved)

    def backward(self, ctx: Any, *seeds: Any) -> tuple[Any, ...]:
        spec = self.operator.spec
        if not spec.is_differentiable:
            raise native.Error(
                f"{spec.name}: an input needs a gradient, but the op has no `backward`; "
                "add one to the spec, or `detach` the tensor"
            )
        saved, tensors = iter(ctx.saved_tensors), []
        # An output's seed has its shape, dtype and device too.
        models = (None,) * (len(ctx.unsaved) - len(seeds)) + seeds
        for unsaved, model in zip(ctx.unsaved, models):
            if unsaved is None:
                tensors.append(next(saved))
            elif model is None:
                shape, dtype, device = unsaved
                tensors.append(torch.empty((), dtype=dtype, device=device).expand(shape))
            else:
                tensors.append(None)
        return self.differentiate(ctx, [*tensors, *seeds], [])


class GradientRule(_Rule):
    """The gradient of a gradient is the same op, with one more order."""

    def __init__(self, gradient: Gradient) -> None:
        super().__init__(gradient, gradient)

    def save(self, ctx: Any, call: _Call, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        ctx.counts, ctx.lower_orders = call.arguments.plan
        ctx.save_for_backward(*inputs)

    def backward(self, ctx: Any, *seeds: Any) -> tuple[Any, ...]:
        return self.differentiate(ctx, [*ctx.saved_tensors, *seeds], ctx.lower_orders)
