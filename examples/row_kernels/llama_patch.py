"""Makes a Llama of `transformers` use this package's ops."""

import functools
from contextlib import ExitStack
from typing import Any
from unittest import mock
from weakref import WeakSet

import row_kernels
import torch.nn.functional as F
from torch import Tensor
from transformers.models.llama import modeling_llama

ops = row_kernels.register_torch()

_EAGER_ROTARY = modeling_llama.apply_rotary_pos_emb
_patched_models: WeakSet[Any] = WeakSet()


def patch(model: Any) -> ExitStack:
    """Makes a `LlamaForCausalLM` use the package's norm, rotary embedding, SwiGLU and loss.

    The patch lasts until the result is closed, as at the end of a `with`. The rotary embedding is a
    function of `transformers`, so that change reaches every Llama in the process while any is patched.
    """
    if not isinstance(model, modeling_llama.LlamaForCausalLM):
        raise TypeError(f"expected a LlamaForCausalLM, found a {type(model).__name__}")
    if model.config.hidden_act != "silu":
        raise ValueError(f"expected the activation 'silu', found {model.config.hidden_act!r}")
    if model in _patched_models:
        raise ValueError("the model is patched already")

    undo = ExitStack()
    for module in model.modules():
        for kind, forward in (modeling_llama.LlamaRMSNorm, _norm), (modeling_llama.LlamaMLP, _mlp):
            if isinstance(module, kind):
                bound = functools.partial(forward, module)
                undo.enter_context(mock.patch.object(module, "forward", bound))
    undo.callback(setattr, model, "loss_function", model.loss_function)
    model.loss_function = _loss
    _patched_models.add(model)
    modeling_llama.apply_rotary_pos_emb = _rotary
    undo.callback(_release_rotary, model)
    return undo


def _release_rotary(model: Any) -> None:
    _patched_models.remove(model)
    if not _patched_models:
        modeling_llama.apply_rotary_pos_emb = _EAGER_ROTARY


def _norm(module: Any, x: Tensor) -> Tensor:
    return ops.rms_norm(x, module.weight, module.variance_epsilon)


def _mlp(module: Any, x: Tensor) -> Tensor:
    return module.down_proj(ops.swiglu(module.gate_proj(x), module.up_proj(x)))


def _rotary(
    q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, unsqueeze_dim: int = 1
) -> tuple[Tensor, Tensor]:
    # The model repeats each angle for the second half of a head.
    cos, sin = (it.chunk(2, -1)[0].unsqueeze(unsqueeze_dim) for it in (cos, sin))
    return ops.rotary(q, cos, sin), ops.rotary(k, cos, sin)


def _loss(
    logits: Tensor,
    labels: Tensor,
    num_items_in_batch: Tensor | int | None = None,
    ignore_index: int = -100,
    shift_labels: Tensor | None = None,
    **_: Any,
) -> Tensor:
    if shift_labels is None:
        shift_labels = F.pad(labels[..., 1:], (0, 1), value=ignore_index)
    shift_labels = shift_labels.to(logits.device).reshape(logits.shape[:-1])
    count = (
        (shift_labels != ignore_index).sum() if num_items_in_batch is None else num_items_in_batch
    )
    return ops.cross_entropy(logits.float(), shift_labels, ignore_index).sum() / count
