"""Tells PyTorch's dispatcher of a package's ops.

The package's library holds these modules as text, and runs them on the first `register_torch`.
"""

from collections.abc import Callable
from typing import Any

import torch

# The library sets these first. Its module `pytorch` defines the two classes.
native: Any = globals()["_native"]
Kernel: Any = globals()["_Kernel"]
Rule: Any = globals()["_Rule"]


def untraced(function: Callable[..., Any], *first: Any) -> Any:
    """Binds the `first` arguments of a kernel, and keeps `torch.compile` from tracing it between two graphs."""
    return torch._disable_dynamo(lambda *arguments: function(*first, *arguments))
