"""Holds a small Llama that the example has patched to the unpatched one, and runs the example's ops under transforms."""

import llama
import reference
import torch
from llama_patch import ops, patch
from transformers import LlamaConfig, LlamaForCausalLM
from transformers.models.llama import modeling_llama

torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=200,
    hidden_size=32,
    intermediate_size=88,
    num_hidden_layers=3,
    num_attention_heads=4,
    num_key_value_heads=2,
)
model, tokens = LlamaForCausalLM(config).train(), torch.randint(200, (2, 40))
eager = llama.measure(model, tokens)
with patch(model):
    patched = llama.measure(model, tokens)
assert llama.measure(model, tokens).peak_bytes == eager.peak_bytes, "the patch was not undone"
torch.testing.assert_close(patched.loss, eager.loss, rtol=1e-5, atol=0)
torch.testing.assert_close(patched.gradients, eager.gradients, rtol=1e-4, atol=1e-6)
assert patched.peak_bytes < 0.9 * eager.peak_bytes, (patched.peak_bytes, eager.peak_bytes)

eager_rotary = modeling_llama.apply_rotary_pos_emb
first, second = patch(model), patch(LlamaForCausalLM(config))
first.close()
assert modeling_llama.apply_rotary_pos_emb is not eager_rotary, "the second model lost its patch"
second.close()
assert modeling_llama.apply_rotary_pos_emb is eager_rotary
assert not any("forward" in vars(module) for module in model.modules())

geglu = torch.compile(ops.geglu, backend="aot_eager", dynamic=True, fullgraph=True)
geglu(torch.ones(3, 4))
with torch.compiler.set_stance("fail_on_recompile"):
    x = torch.randn(5, 14)
    torch.testing.assert_close(geglu(x), reference.geglu(x))

for name, inputs, attributes, _ in reference.calls(6):
    op = getattr(ops, name)
    doubles = [it.double().requires_grad_() if it.is_floating_point() else it for it in inputs]
    torch.library.opcheck(op.default, doubles, attributes)
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        assert check(lambda *inputs, op=op, given=attributes: op(*inputs, **given), doubles), name
print("the patched model agrees")
