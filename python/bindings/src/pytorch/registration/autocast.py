"""The spec's key `autocast`."""

import functools
from typing import Any

import torch

from .groups import flatten, map_groups
from .spec import Spec

KEYS = {"cpu": "AutocastCPU", "cuda": "AutocastCUDA"}


def call(spec: Spec, overload: Any, device_type: str, *arguments: Any) -> Any:
    """Calls `overload` on its inputs in the dtype that the policy gives."""

    def is_eligible(tensor: Any) -> bool:
        """As with PyTorch's own ops, float64 is left alone."""
        is_float = tensor.is_floating_point() and tensor.dtype != torch.float64
        return bool(is_float and tensor.device.type == device_type)

    inputs, dtype = arguments[: spec.inputs], torch.get_autocast_dtype(device_type)
    if spec.autocast == "float32":
        dtype = torch.float32
    elif spec.autocast == "promote":
        dtypes = [tensor.dtype for tensor in flatten(inputs)[0] if is_eligible(tensor)]
        dtype = functools.reduce(torch.promote_types, dtypes or [dtype])

    key = getattr(torch._C.DispatchKey, KEYS[device_type])
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(key)):
        inputs_cast = map_groups(lambda it: it.to(dtype) if is_eligible(it) else it, inputs)
        return overload(*inputs_cast, *arguments[spec.inputs :])
