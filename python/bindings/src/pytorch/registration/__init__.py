"""Tells PyTorch's dispatcher of a package's ops.

The package's library holds these modules as text, and runs them on the first `register_torch`.
"""

from collections.abc import Callable
from typing import Any

import torch

# The library sets this first. Its module `pytorch` defines the two classes.
native: Any = globals()["_native"]
Kernel: Any = native._Kernel
Rule: Any = native._Rule


def untraced(function: Callable[..., Any], *first: Any) -> Callable[..., Any]:
    """Binds the `first` arguments of a kernel, and keeps `torch.compile` from tracing it between two graphs."""
    kernel: Callable[..., Any] = torch._disable_dynamo(lambda *rest: function(*first, *rest))
    return kernel
