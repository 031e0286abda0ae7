"""PyTorch's caches know an op by its name alone, but what it saves and gives depends on this build."""

import hashlib
from pathlib import Path

import torch.compiler.config

from . import native

_TAG = f"{native._package}:{hashlib.sha256(Path(native.__file__).read_bytes()).hexdigest()}"


def tag_with_build() -> None:
    """Keeps a graph that was cached for another build from being reused.

    The setting may belong to one thread, and a program may assign to it. So each trace of an op calls
    this again, which is before its graph is looked up.
    """
    if _TAG not in torch.compiler.config.cache_key_tag:
        torch.compiler.config.cache_key_tag += _TAG
