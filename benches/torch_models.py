"""The workloads of models/src/workloads.rs in PyTorch, on its default device."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

Function = Callable[..., Tensor]
Layer = Callable[[Tensor], Tensor]


@dataclass
class Workload:
    weights: int
    function: Function
    inputs: list[Tensor]
    # The weights that a step of SGD updates, if `function` is a loss.
    trained: list[Tensor] = field(default_factory=list)
    rate: float = 0.0

    def prepare(self, wrap: Callable[[Function], Function]) -> Callable[[], Tensor]:
        """Returns one call, in which `wrap` has had the chance to compile the model."""
        function = wrap(self.function)

        def call() -> Tensor:
            result = function(*self.inputs)
            if self.trained:
                gradients = torch.autograd.grad(result, self.trained)
                with torch.no_grad():
                    torch._foreach_add_(self.trained, gradients, alpha=-self.rate)
            return result

        return call


@dataclass
class Weights:
    """Draws weights at a size that keeps the activations finite, and remembers them."""

    dtype: torch.dtype
    drawn: list[Tensor] = field(default_factory=list)

    def __call__(self, *dims: int) -> Tensor:
        bound = math.prod(dims[1:]) ** -0.5
        low = 0.5 if len(dims) == 1 else -bound
        self.drawn.append(torch.empty(dims, dtype=self.dtype).uniform_(low, bound))
        return self.drawn[-1]

    def numel(self) -> int:
        return sum(it.numel() for it in self.drawn)

    def linear(self, outputs: int, inputs: int, bias: bool = False) -> Layer:
        weight, shift = self(outputs, inputs), self(outputs) if bias else None
        return lambda x: F.linear(x, weight, shift)

    def layer_norm(self, width: int) -> Layer:
        weight, bias = self(width), self(width)
        return lambda x: F.layer_norm(x, [width], weight, bias, 1e-12)

    def rms_norm(self, width: int) -> Layer:
        weight = self(width)
        return lambda x: F.rms_norm(x, [width], weight, 1e-5)

    def conv_norm(self, filters: int, channels: int, taps: int, stride: int = 1) -> Layer:
        weight, norm = self(filters, channels, taps, taps), [self(filters) for _ in range(4)]
        return lambda x: F.batch_norm(F.conv2d(x, weight, None, stride, taps // 2), *norm)


def split_heads(x: Tensor, heads: int) -> Tensor:
    return x.unflatten(-1, (heads, -1)).transpose(1, 2)


def join_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


def resnet50(batches: tuple[int, int], small: bool) -> Workload:
    channels, side, depths = (1, 32, [2, 1, 1, 1]) if small else (64, 224, [3, 4, 6, 3])
    draw, widths = Weights(torch.float32), [channels << stage for stage in range(4)]
    stem, blocks = draw.conv_norm(channels, 3, 7, 2), []
    for stage, (width, depth) in enumerate(zip(widths, depths, strict=True)):
        for position in range(depth):
            stride = 2 if stage > 0 and position == 0 else 1
            shortcut = draw.conv_norm(4 * width, channels, 1, stride) if position == 0 else None
            first, second = (
                draw.conv_norm(width, channels, 1),
                draw.conv_norm(width, width, 3, stride),
            )
            blocks.append((first, second, draw.conv_norm(4 * width, width, 1), shortcut))
            channels = 4 * width
    classify = draw.linear(1000, channels, bias=True)

    def forward(images: Tensor) -> Tensor:
        x = F.max_pool2d(stem(images).relu_(), 3, 2, 1)
        for first, second, third, shortcut in blocks:
            y = third(second(first(x).relu_()).relu_())
            x = y.add_(shortcut(x) if shortcut else x).relu_()
        return classify(x.mean((2, 3)))

    return Workload(draw.numel(), forward, [torch.randn(batches[small], 3, side, side)])


def bert(batches: tuple[int, int], small: bool) -> Workload:
    words, tokens, width, depth = (32, 16, 96, 1) if small else (30522, 128, 768, 12)
    draw = Weights(torch.bfloat16)
    table, positions = draw(words, width), draw(512, width) + draw(2, width)[0]
    first_norm, linear = draw.layer_norm(width), partial(draw.linear, bias=True)
    layers = [
        (
            [linear(width, width) for _ in range(4)],
            (linear(4 * width, width), linear(width, 4 * width)),
            (draw.layer_norm(width), draw.layer_norm(width)),
        )
        for _ in range(depth)
    ]

    def forward(ids: Tensor, mask: Tensor) -> Tensor:
        x = first_norm(F.embedding(ids, table) + positions[:tokens])
        for (*projections, mix), (up, down), (attention_norm, output_norm) in layers:
            q, k, v = (split_heads(project(x), 12) for project in projections)
            attended = F.scaled_dot_product_attention(q, k, v, mask[:, None, None])
            x = attention_norm(mix(join_heads(attended)) + x)
            x = output_norm(down(F.gelu(up(x))) + x)
        return x

    dims = (batches[small], tokens)
    inputs = [torch.randint(words, dims), torch.ones(dims, dtype=torch.bool)]
    return Workload(draw.numel(), forward, inputs)


def gpt2_step(small: bool) -> Workload:
    words, context, width, heads, depth = (32, 16, 16, 2, 2) if small else (50304, 512, 768, 12, 12)
    batch, draw = 2 if small else 8, Weights(torch.bfloat16)
    table, positions = draw(words, width), draw(context, width)
    layers = [
        (
            (draw.rms_norm(width), draw.linear(3 * width, width), draw.linear(width, width)),
            (draw.rms_norm(width), draw.linear(4 * width, width), draw.linear(width, 4 * width)),
        )
        for _ in range(depth)
    ]
    last_norm, head = draw.rms_norm(width), draw.linear(words, width)

    def loss(windows: Tensor) -> Tensor:
        x = F.embedding(windows[:, :-1], table) + positions
        for (attention_norm, project, mix), (mlp_norm, up, down) in layers:
            q, k, v = (split_heads(it, heads) for it in project(attention_norm(x)).chunk(3, -1))
            x = x + mix(join_heads(F.scaled_dot_product_attention(q, k, v, is_causal=True)))
            x = x + down(F.gelu(up(mlp_norm(x))))
        logits = head(last_norm(x)).flatten(0, 1)
        return F.cross_entropy(logits, windows[:, 1:].flatten(), reduction="sum")

    trained = [it.requires_grad_() for it in draw.drawn]
    windows = torch.randint(words, (batch, context + 1))
    return Workload(draw.numel(), loss, [windows], trained, 0.01 / (batch * context))


def llama(lengths: tuple[int, int], small: bool) -> Workload:
    words, width, hidden, depth = (32, 32, 64, 1) if small else (128256, 2048, 8192, 16)
    heads, groups, capacity = (4, 2, 32) if small else (32, 8, 1024)
    size, draw = width // heads, Weights(torch.bfloat16)
    table, last_norm = draw(words, width), draw.rms_norm(width)
    layers = [
        (
            [draw.rms_norm(width) for _ in range(2)],
            [draw.linear(count * size, width) for count in (heads, groups, groups, heads)],
            (draw.linear(hidden, width), draw.linear(hidden, width), draw.linear(width, hidden)),
            [torch.zeros(1, groups, capacity, size, dtype=draw.dtype) for _ in range(2)],
        )
        for _ in range(depth)
    ]
    slots, frequencies = torch.arange(capacity), 500000.0 ** (-torch.arange(0, size, 2) / size)

    def step(ids: Tensor, positions: Tensor) -> Tensor:
        angles, visible = positions[:, None] * frequencies, slots <= positions[:, None]
        cos, sin = angles.cos().to(draw.dtype), angles.sin().to(draw.dtype)

        def turned(x: Tensor) -> Tensor:
            first, second = x.chunk(2, -1)
            return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)

        x = F.embedding(ids, table)[None]
        for norms, (query, key, value, mix), (gate, up, down), (keys, values) in layers:
            y = norms[0](x)
            keys.index_copy_(2, positions, turned(split_heads(key(y), groups)))
            values.index_copy_(2, positions, split_heads(value(y), groups))
            queries = turned(split_heads(query(y), heads))
            attended = F.scaled_dot_product_attention(
                queries, keys, values, visible, enable_gqa=True
            )
            x = x + mix(join_heads(attended))
            y = norms[1](x)
            x = x + down(F.silu(gate(y)) * up(y))
        return F.linear(last_norm(x[0, -1]), table).argmax()

    tokens = lengths[small]
    return Workload(draw.numel(), step, [torch.randint(words, (tokens,)), slots[-tokens:].clone()])


# Each takes whether it is to be small. A pair is a size at full scale and at the small one.
WORKLOADS: dict[str, Callable[[bool], Workload]] = {
    "resnet50_1": partial(resnet50, (1, 1)),
    "resnet50_64": partial(resnet50, (64, 2)),
    "bert_1x128": partial(bert, (1, 1)),
    "bert_64x128": partial(bert, (64, 2)),
    "gpt2_step": gpt2_step,
    "llama_token": partial(llama, (1, 1)),
    "llama_prompt": partial(llama, (512, 16)),
}
