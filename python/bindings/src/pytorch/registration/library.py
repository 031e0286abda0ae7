"""Defines each op, and gives it a kernel for each dispatch key that concerns it."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from . import autocast, autograd, batching, caches, fake, native, untraced
from .operators import Function, Gradient, Operator, overload_of
from .spec import Spec

# The ops last as long as this does.
_library = torch.library.Library(native._package, "FRAGMENT")


def register() -> Any:
    caches.tag_with_build()
    for module in native._namespaces:
        for fields in module._torch_specs:
            spec = Spec.of(fields)
            register_function(spec, module._functions[spec.index])
    return getattr(torch.ops, native._package)


def register_function(spec: Spec, native_function: Any) -> None:
    function, gradient = Function(spec, native_function), Gradient(spec, native_function)
    _define_operator(function, gradient if spec.is_differentiable else None)
    if spec.is_differentiable:
        _define_operator(gradient, gradient)
        _library.impl(gradient.name, untraced(batching.legacy_rule, gradient), "Batched")
    if function.name != spec.name:
        _define_public(function)
    if spec.autocast:
        public = overload_of(spec.name)
        for device_type, key in autocast.KEYS.items():
            _library.impl(spec.name, untraced(autocast.call, spec, public, device_type), key)


def _define(name: str, parameters: Sequence[str], returns: Sequence[str], is_random: bool) -> None:
    result = returns[0] if len(returns) == 1 else f"({', '.join(returns)})"
    tags = [torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides]
    tags += [torch.Tag.cudagraph_unsafe] * is_random
    _library.define(f"{name}({', '.join(parameters)}) -> {result}", tags=tags)


def _define_operator(operator: Operator, gradient: Gradient | None) -> None:
    name, is_random = operator.name, operator.spec.is_random
    _define(name, ["Tensor __seed"] * is_random + operator.parameters, operator.returns, is_random)
    _library.impl(name, operator.kernel, "CompositeExplicitAutograd")
    _library.impl(name, autograd.kernel(operator, gradient), "Autograd", with_keyset=True)
    qualified = f"{native._package}::{name}"
    torch.library.register_fake(qualified, functools.partial(fake.kernel, operator), lib=_library)
    torch.library.register_vmap(qualified, untraced(batching.rule, operator), lib=_library)


def _define_public(function: Function) -> None:
    spec = function.spec
    visible = [index for index in range(len(spec.returns)) if index not in spec.hidden]

    def call(*arguments: Any) -> Any:
        # So `torch.manual_seed` decides, `vmap` applies its `randomness`, and a gradient can draw the same numbers.
        seed = [torch.randint(2**62, (), device="cpu")] if spec.is_random else []
        outputs = function.outputs(function.overload(*seed, *arguments))
        return function.result([outputs[index] for index in visible]) if visible else None

    _define(spec.name, spec.parameters, [spec.returns[index] for index in visible], spec.is_random)
    for key in ("CompositeImplicitAutograd", "FuncTorchBatched", "FuncTorchVmapMode"):
        _library.impl(spec.name, untraced(call), key)
