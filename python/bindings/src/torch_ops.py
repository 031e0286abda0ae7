"""Registers a package's ops with `torch.library`. The package runs this text as a module."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

# The package sets these first.
_package: str = globals()["_package"]
_modules: list[Any] = globals()["_modules"]
_native: Any = globals()["_native"]
_gradients: Callable[[Callable[..., Any], Any, Any], Any] = globals()["_gradients"]
_with_seed: Callable[[int, Callable[[], Any]], Any] = globals()["_with_seed"]
_without_seed: Callable[[str, Callable[[], Any]], Any] = globals()["_without_seed"]
_on_cuda_stream: Callable[[int, int, Callable[[], Any]], Any] = globals()["_on_cuda_stream"]


@functools.cache
def register_torch() -> Any:
    """Makes the package's ops those of PyTorch, and gives their namespace under `torch.ops`.

    They then work under autograd and `torch.compile`, and on PyTorch's current CUDA stream.
    """
    import torch

    specs = [(it, module._functions) for module in _modules for it in module._torch_specs]
    ops = {spec["name"]: _Op(torch, spec, functions[spec["index"]]) for spec, functions in specs}

    # A backward pass must be an op too, for `torch.compile` to trace it.
    def gradients(name: str, *arguments: Any) -> Any:
        return ops[name].gradients(*arguments)

    def fake_gradients(_: str, tensors: list[Any], wanted: list[bool], *__: Any) -> list[Any]:
        return [it.new_empty(it.shape) for it, is_wanted in zip(tensors, wanted) if is_wanted]

    schema = "(str op, Tensor[] tensors, bool[] wanted, Tensor?[] seeds, str form) -> Tensor[]"
    backward = torch.library.custom_op(
        f"{_package}::_gradients", gradients, mutates_args=(), schema=schema
    )
    backward.register_fake(fake_gradients)
    for op in ops.values():
        op.register(backward)
    return getattr(torch.ops, _package)


def _map(change: Callable[[Any], Any], value: Any) -> Any:
    """`value` with each tensor changed. It is one, None, or a list or tuple of such values."""
    if isinstance(value, (list, tuple)):
        return type(value)(_map(change, item) for item in value)
    return None if value is None else change(value)


def _flat(value: Any) -> Iterator[Any]:
    if isinstance(value, (list, tuple)):
        for item in value:
            yield from _flat(item)
    elif value is not None:
        yield value


class _Op:
    """One function of the package. A random one's inner op takes a seed before its arguments."""

    def __init__(self, torch: Any, spec: dict[str, Any], function: Any) -> None:
        self.torch, self.spec, self.function = torch, spec, function
        self.first_input = int(spec["is_random"])
        self.first_attr = self.first_input + spec["inputs"]

    def register(self, backward: Any) -> None:
        library, spec = self.torch.library, self.spec
        name, parameters = f"{_package}::{spec['name']}", spec["parameters"]
        inner_name = f"{name}__seeded" if spec["is_random"] else name

        def schema(parameters: list[str]) -> str:
            return f"({', '.join(parameters)}) -> {spec['returns']}"

        inner = library.custom_op(
            inner_name,
            lambda *arguments: self.run(arguments),
            mutates_args=spec["written"],
            schema=schema(["Tensor __seed"] * self.first_input + parameters),
        )
        inner.register_fake(lambda *arguments: self.infer(arguments))
        if spec["is_differentiable"]:
            inner.register_autograd(
                lambda context, *seeds: self.backward(backward, context, seeds),
                setup_context=self.save,
            )
        self.guard(inner_name)
        if spec["is_random"]:
            # So `torch.manual_seed` decides, and the backward pass can draw the same numbers.
            def seeded(*arguments: Any) -> Any:
                return inner(self.torch.randint(2**62, (), device="cpu"), *arguments)

            library.define(name, schema(parameters))
            library.impl(name, "CompositeImplicitAutograd", seeded)

    def guard(self, name: str) -> None:
        """Refuses, before autograd sees the call, what PyTorch would silently get wrong."""
        library = self.torch.library
        self.guards = library.Library(_package, "FRAGMENT")
        for key in ("AutogradCPU", "AutogradCUDA"):
            guarded = functools.partial(self.checked, library.get_kernel(name, key))
            self.guards.impl(name, guarded, key, with_keyset=True)

    def checked(self, kernel: Any, keys: Any, *arguments: Any) -> Any:
        torch, name = self.torch, self.spec["name"]
        tensors = list(_flat(arguments[self.first_input : self.first_attr]))
        if any(torch.autograd.forward_ad.unpack_dual(it).tangent is not None for it in tensors):
            raise _native.Error(f"{name}: it has no derivative in forward mode")
        is_lost = self.spec["written"] and torch.is_grad_enabled()
        if is_lost and any(tensor.requires_grad for tensor in tensors):
            raise _native.Error(
                f"{name}: an input requires a gradient, but an in-place op has none; "
                "use the form that is not in place, or `torch.no_grad`"
            )
        return kernel.call_boxed(keys, *arguments)

    def split(self, arguments: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The tensors, and the attributes as the package takes them."""
        defaults = [None] * self.first_attr + self.spec["defaults"]
        padded = [*arguments, *[None] * (len(defaults) - len(arguments))]
        filled = [default if it is None else it for it, default in zip(padded, defaults)]
        return filled[: self.first_attr], [_map(self.plain, it) for it in filled[self.first_attr :]]

    def plain(self, value: Any) -> Any:
        if isinstance(value, self.torch.dtype):
            return str(value).removeprefix("torch.")
        if isinstance(value, (self.torch.SymInt, self.torch.SymFloat)):
            return int(value) if isinstance(value, self.torch.SymInt) else float(value)
        return value

    def in_setting(self, tensors: list[Any], body: Callable[[], Any]) -> Any:
        """Calls `body` with the call's seed, and on PyTorch's stream."""
        if self.spec["is_random"]:
            body = functools.partial(_with_seed, int(tensors[0]), body)
        else:
            body = functools.partial(_without_seed, self.spec["name"], body)
        for device in {tensor.device for tensor in _flat(tensors) if tensor.is_cuda}:
            stream = self.torch.cuda.current_stream(device).cuda_stream
            body = functools.partial(_on_cuda_stream, device.index, stream, body)
        return body()

    def borrowed(self, tensors: Any) -> Any:
        return _map(lambda tensor: _native.from_dlpack(tensor.detach()), tensors)

    def lent(self, results: Any, inputs: Any) -> Any:
        """PyTorch takes results that share nothing, and that lie as `infer` has said."""
        others = list(_flat(inputs))

        def lend(result: Any) -> Any:
            others.append(result if result._stands_alone(others) else result.copy())
            return self.torch.from_dlpack(others[-1])

        return _map(lend, results)

    def run(self, arguments: Sequence[Any]) -> Any:
        tensors, attrs = self.split(arguments)

        def body() -> Any:
            inputs = self.borrowed(tensors[self.first_input :])
            results = self.function(*inputs, *attrs)
            return None if self.spec["written"] else self.lent(results, inputs)

        return self.in_setting(tensors, body)

    def infer(self, arguments: Sequence[Any]) -> Any:
        if self.spec["written"]:
            return None
        torch, (tensors, attrs) = self.torch, self.split(arguments)
        inputs, models = tensors[self.first_input :], self.spec["broadcasts"]
        # A built-in shape rule holds for any sizes. One in Rust takes numbers, which fixes them.
        shape = models and torch.broadcast_shapes(
            *(it.shape for it in _flat([inputs[i] for i in models]))
        )
        devices = sorted((it.device for it in _flat(inputs)), key=lambda it: it.type == "cpu")

        def describe(tensor: Any) -> Any:
            dims = [] if models else [int(dim) for dim in tensor.shape]
            return {0: dims, 1: self.plain(tensor.dtype)}

        def empty(result: Any) -> Any:
            if isinstance(result, list):
                return [empty(item) for item in result]
            if result is None or not isinstance(result[1], str):
                return result and tuple(empty(item) for item in result)
            dims, dtype, place = result
            dims = [torch.library.get_ctx().new_dynamic_size() if it is None else it for it in dims]
            device = devices[0] if devices else place
            return torch.empty(
                shape if models else dims, dtype=getattr(torch, dtype), device=device
            )

        return empty(self.function.infer(*_map(describe, inputs), *attrs))

    def save(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        tensors, attrs = self.split(inputs)
        ctx.save_for_backward(*_flat(tensors))
        ctx.form = json.dumps([_map(lambda _: 0, tensors), attrs])
        ctx.wanted = [tensor.requires_grad for tensor in _flat(tensors)]
        ctx.has_seed = [result.is_floating_point() for result in _flat(output)]

    def backward(self, gradients: Any, context: Any, seeds: Sequence[Any]) -> tuple[Any, ...]:
        given = [it for seed in seeds for it in (seed if isinstance(seed, list) else [seed])]
        given = [seed if is_float else None for seed, is_float in zip(given, context.has_seed)]
        tensors, wanted = list(context.saved_tensors), iter(context.wanted)
        found = iter(gradients(self.spec["name"], tensors, context.wanted, given, context.form))
        by_input = _map(
            lambda _: next(found) if next(wanted) else None, json.loads(context.form)[0]
        )
        return (*by_input, *[None] * len(self.spec["defaults"]))[: len(context.needs_input_grad)]

    def gradients(self, tensors: list[Any], wanted: list[bool], seeds: list[Any], form: str) -> Any:
        """Makes the call again on a tape. Its kernel runs only if the gradient needs its results."""
        nesting, attrs = json.loads(form)

        def body() -> Any:
            inputs, given = self.borrowed(tensors), self.borrowed(seeds)

            def call(*_: Any) -> Any:
                items = iter(inputs)
                nested = _map(lambda _: next(items), nesting)[self.first_input :]
                return self.function(*nested, *attrs)

            parameters = [it for it, is_wanted in zip(inputs, wanted) if is_wanted]
            return self.lent(_gradients(call, parameters, given)[1], [inputs, given])

        return self.in_setting(tensors, body)
