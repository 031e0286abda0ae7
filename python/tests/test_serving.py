"""The ops for serving: the formats against the package `gguf`, and all of them inside PyTorch."""

import gguf
import numpy as np
import opwright
import pytest
import torch
import torch.nn.functional as F
from opwright import ops
from registered import ops as registered


def random_blocks(name, rows, blocks):
    kind = gguf.GGMLQuantizationType[name.upper()]
    size = gguf.GGML_QUANT_SIZES[kind][1]
    return kind, np.random.default_rng(1).integers(0, 256, [rows, blocks * size], dtype=np.uint8)


@pytest.mark.parametrize("name", ["q8_0", "q4_0", "q5_0", "q4_k", "q6_k"])
def test_a_format_decodes_to_exactly_what_gguf_gives(name):
    # Some of the random scales are subnormal, infinite or NaN.
    kind, blocks = random_blocks(name, 301, 7)
    with np.errstate(all="ignore"):
        wanted = gguf.dequantize(blocks, kind)
    found = np.asarray(ops.dequantize(blocks, name))
    np.testing.assert_array_equal(found, wanted, strict=True)
    assert (np.signbit(found) == np.signbit(wanted))[~np.isnan(wanted)].all()
    ids = np.array([[300, 0], [17, 17]])
    np.testing.assert_array_equal(ops.quantized_embedding(ids, blocks, name), wanted[ids])


def weight():
    kind = gguf.GGMLQuantizationType.Q4_0
    blocks = gguf.quantize(np.random.default_rng(2).normal(size=[40, 64]).astype("float32"), kind)
    return torch.from_numpy(blocks), torch.from_numpy(gguf.dequantize(blocks, kind))


def test_pytorch_trains_through_a_quantised_weight():
    (blocks, dense), x = weight(), torch.linspace(-1, 1, 192).reshape(3, 64).requires_grad_()
    bias = torch.ones(40, requires_grad=True)
    found = registered.quantized_linear(x, blocks, bias, "q4_0", exact=True)
    wanted = F.linear(x, dense, bias)
    torch.testing.assert_close(found, wanted)
    gradients = [torch.autograd.grad(it.sin().sum(), [x, bias]) for it in (found, wanted)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_a_step_through_a_cache_is_pytorchs_attention():
    generator = torch.Generator().manual_seed(0)
    q, k, v = (torch.randn(1, heads, 5, 8, generator=generator) for heads in (4, 2, 2))
    cache, no_angles = torch.zeros(2, 1, 2, 9, 8), torch.zeros(1, 5, 0)
    registered.rotary_append_(cache, q, k, v, no_angles, no_angles, torch.arange(5)[None], None)
    found = registered.cached_attention(q[:, :, 3:], cache[0], cache[1], torch.tensor([5]), None)
    wanted = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    torch.testing.assert_close(found, wanted[:, :, 3:])


def test_rotary_append_gives_the_turned_queries():
    q, cache = np.array([[[[1.0, 2.0]]]]), np.zeros([2, 1, 1, 1, 2])
    cos, sin, positions = np.zeros([1, 1, 1]), np.ones([1, 1, 1]), np.zeros([1, 1], "int64")
    _, turned = ops.rotary_append_(cache, q, q, q, cos, sin, positions)
    assert np.asarray(turned).ravel().tolist() == [-2, 1]
    assert cache.ravel().tolist() == [-2, 1, 1, 2]


def test_multinomial_draws_by_the_softmax():
    opwright.set_seed(1)
    logits = torch.tensor([0.0, 1.0, -1.0])
    drawn = torch.from_dlpack(ops.multinomial(logits.expand(20_000, 3), temperature=0.5))
    torch.testing.assert_close(
        drawn.bincount() / 20_000, (2 * logits).softmax(0), rtol=0, atol=0.01
    )


def test_multinomial_in_pytorch_follows_its_seed():
    def drawn(seed):
        torch.manual_seed(seed)
        return registered.multinomial(torch.zeros(50, 9, requires_grad=True)).tolist()

    assert drawn(1) == drawn(1) != drawn(2)


@pytest.mark.parametrize(
    ("op", "arguments"),
    [
        ("dequantize", lambda: (weight()[0], "q4_0")),
        ("quantized_embedding", lambda: (torch.tensor([3, 1]), weight()[0], "q4_0")),
        (
            "quantized_linear",
            lambda: (torch.ones(2, 64).requires_grad_(), weight()[0], None, "q4_0"),
        ),
        ("cached_attention", lambda: (*torch.ones(3, 1, 2, 3, 4), torch.tensor([3]), None)),
        ("multinomial_from", lambda: (torch.ones(2, 5), torch.tensor([0.1, 0.9]))),
    ],
)
def test_opcheck(op, arguments):
    torch.library.opcheck(getattr(registered, op).default, arguments())
