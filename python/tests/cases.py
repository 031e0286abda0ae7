"""For each standard op, seeded arguments and what PyTorch makes of them."""

import random
from collections import namedtuple

import torch
import torch.nn.functional as F

FLOATS = (torch.float32, torch.float64)
REALS = (*FLOATS, torch.int32, torch.int64, torch.uint8)
HALVES = (torch.float16, torch.bfloat16)
COMPLEX = (torch.complex64, torch.complex128)

Case = namedtuple("Case", ["arguments", "reference", "dtypes"], defaults=[FLOATS])


class Draw(random.Random):
    """Random shapes, and tensors of one dtype with random strides."""

    def __init__(self, seed, dtype, longest=4):
        super().__init__(seed)
        self.dtype, self.longest = dtype, longest
        self.generator = torch.Generator().manual_seed(seed)

    def shape(self, least_rank=0):
        dims = [self.randint(1, 4) for _ in range(self.randint(least_rank, 3))]
        return dims and [*dims[:-1], self.randint(2, self.longest)]

    def tensor(self, shape, low=-3, high=3, dtype=None):
        dtype = dtype or self.dtype
        low = max(low, 0) if dtype == torch.uint8 else low
        values = torch.rand([2, *shape], dtype=torch.float64, generator=self.generator)
        values = values * (high - low) + low
        values = torch.complex(*values) if dtype.is_complex else values[0]
        return self.scattered(values.to(dtype))

    def scattered(self, values):
        order, step = self.sample(range(values.ndim), values.ndim), self.choice([1, 1, 2])
        strides, size = [0] * values.ndim, step
        for axis in order:
            strides[axis], size = size, size * values.shape[axis]
        return values.new_zeros(size + 1).as_strided(values.shape, strides, 1).copy_(values)

    def any(self, **limits):
        return self.tensor(self.shape(), **limits)

    def pair(self, **limits):
        shape = self.shape()
        other = [self.choice([dim, dim, 1]) for dim in shape[self.randint(0, len(shape)) :]]
        return self.tensor(shape, **limits), self.tensor(other, **limits)

    def along(self):
        shape = self.shape(least_rank=1)
        return self.tensor(shape), self.randrange(-len(shape), len(shape))

    def indices(self, shape, end):
        return self.tensor(shape, 0, end, torch.int64)

    def mask(self, shape):
        return self.tensor(shape, dtype=torch.float32) > 0

    def flag(self):
        return self.choice([False, True])

    def maybe(self, shape):
        return self.choice([None, self.tensor(shape), self.tensor(shape)])


def unary(reference, dtypes, low=-3, high=3):
    return Case(lambda draw: (draw.any(low=low, high=high),), reference, dtypes + HALVES)


def binary(reference, dtypes, low=-3, high=3):
    return Case(lambda draw: draw.pair(low=low, high=high), reference, dtypes + HALVES)


def reduction(reference, dtypes):
    def arguments(draw):
        x = draw.tensor(draw.shape(least_rank=1))
        return x, draw.sample(range(-x.ndim, 0), draw.randint(0, x.ndim)), draw.flag()

    return Case(
        arguments, lambda x, axes, keep: reference(x, axes or [*range(x.ndim)], keep), dtypes
    )


def several(draw):
    x, axis = draw.along()
    return [x, draw.tensor(x.shape), draw.tensor(x.shape)], axis


def split(draw):
    x, axis = draw.along()
    first = draw.randint(0, x.shape[axis])
    return x, [first, x.shape[axis] - first], axis


def pad(draw):
    mode = draw.choice(["constant", "reflect", "replicate", "circular"])
    padding = [draw.randint(0, 2) for _ in range(4)]
    return draw.tensor([2, 3, 4]), padding, mode, 1.5 if mode == "constant" else 0


def slices(draw, has_source=True):
    x, axis = draw.along()
    index = torch.tensor(draw.sample(range(x.shape[axis]), draw.randint(1, x.shape[axis])))
    source = [draw.tensor(x.index_select(axis, index).shape)] if has_source else []
    return x, index, *source, axis


def elements(draw, has_source=True):
    x, axis = draw.along()
    shape = [draw.randint(1, dim) for dim in x.shape]
    return x, draw.indices(shape, x.shape[axis]), *([draw.tensor(shape)] * has_source), axis


def top(draw):
    x, axis = draw.along()
    return x, draw.randint(1, x.shape[axis]), axis, draw.flag()


def norm(draw, vectors):
    x = draw.tensor([*draw.shape(), 5])
    return x, *[draw.maybe([5]) for _ in range(vectors)], 1e-3


def batch_norm(draw):
    x, mean, variance = draw.tensor([2, 3, 2, 2]), draw.tensor([3]), draw.tensor([3], 0.5, 2)
    return x, mean, variance, draw.maybe([3]), draw.maybe([3]), 1e-3


def normalised(x, mean, variance, weight, bias, epsilon):
    """PyTorch's own has no gradient for the statistics."""
    scale = (variance + epsilon).rsqrt() * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - mean * scale
    return x * scale[:, None, None] + shift[:, None, None]


def matmul(draw):
    inner = draw.randint(1, draw.longest)
    left = draw.choice([[inner], [3, inner], [2, 1, 3, inner]])
    return draw.tensor(left), draw.tensor(draw.choice([[inner], [inner, 4], [2, inner, 3]]))


def linear(draw, has_residual=False):
    x = draw.tensor(draw.shape(least_rank=1))
    residual = [draw.tensor([*x.shape[:-1], 3])] * has_residual
    return x, draw.tensor([3, x.shape[-1]]), draw.maybe([3]), *residual


def attention(draw):
    q, k, v = (draw.tensor([1, 2, 3, 4], -1, 1) for _ in range(3))
    mask = draw.maybe([3, 3])
    return q, k, v, mask, mask is None and draw.flag(), draw.choice([0.0, 0.3])


def attend(q, k, v, mask, causal, scale):
    return F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, scale=scale or None)


def convolution(draw, has_residual=False):
    groups = draw.randint(1, 2)
    tensors = draw.tensor([1, 2 * groups, 5, 6]), draw.tensor([2, 2, 3, 2]), draw.maybe([2])
    options = [[draw.randint(low, low + 1) for _ in "hw"] for low in (1, 0, 1)] + [groups]
    residual = [draw.tensor(F.conv2d(*tensors, *options).shape)] * has_residual
    return *tensors, *residual, *options


def windows(draw):
    strides = draw.choice([[], [1, 2]])
    return draw.tensor([1, 2, 5, 4]), [3, 2], strides, [draw.randint(0, 1), draw.randint(0, 1)]


def average(x, size, strides, padding, counts_padding):
    return F.avg_pool2d(x, size, strides or size, padding, count_include_pad=counts_padding)


def labelled(draw):
    return draw.tensor([4, 5]), draw.indices([4], 3) * 2, 1, draw.choice(["mean", "sum", "none"])


def smoothed(draw):
    return *labelled(draw)[:3], draw.choice([0.0, 0.25])


def spread(draw):
    return draw.tensor([3, 2, 5]), draw.choice([[0], [-1], [0, 2]]), draw.flag(), draw.randint(0, 1)


def grouped(draw):
    return draw.tensor([2, 6, 3]), draw.tensor([6]), draw.maybe([6]), draw.choice([1, 2, 3])


def angles(draw):
    return draw.tensor([2, 3, 6]), draw.tensor([3, 3]), draw.tensor([3, 3])


def rotated(x, cos, sin):
    turned = torch.complex(*x.chunk(2, -1)) * torch.complex(cos, sin)
    return torch.cat([turned.real, turned.imag], -1)


def adam(draw):
    tensors = [draw.tensor([3, 4]) for _ in range(3)] + [draw.tensor([3, 4], 0.1, 2)]
    return *tensors, torch.tensor(draw.randint(1, 9)), torch.tensor(0.125), 0.8, 0.9, 1e-6, 0.1


def adam_step(param, grad, first, second, step, rate, beta1, beta2, epsilon, decay):
    param, first, second = (
        it.clone(memory_format=torch.contiguous_format) for it in (param, first, second)
    )
    optimiser = torch.optim.AdamW([param], rate.item(), (beta1, beta2), epsilon, decay)
    optimiser.state[param] = {"step": step.float() - 1, "exp_avg": first, "exp_avg_sq": second}
    param.grad = grad
    optimiser.step()
    return param, first, second


def name(dtype):
    return str(dtype).removeprefix("torch.")


ANALYTIC = REALS + COMPLEX
CASES = {
    "add": binary(torch.add, ANALYTIC),
    "subtract": binary(torch.subtract, ANALYTIC),
    "multiply": binary(torch.multiply, ANALYTIC),
    "divide": binary(torch.divide, ANALYTIC, 1, 4),
    "pow": binary(torch.pow, REALS, 0.5, 4),
    "maximum": binary(torch.maximum, REALS),
    "minimum": binary(torch.minimum, REALS),
    "swiglu": binary(lambda x, y: F.silu(x) * y, FLOATS),
    "equal": binary(torch.eq, REALS),
    "not_equal": binary(torch.ne, REALS),
    "less_than": binary(torch.lt, REALS),
    "less_equal": binary(torch.le, REALS),
    "greater_than": binary(torch.gt, REALS),
    "greater_equal": binary(torch.ge, REALS),
    **{
        op: binary(getattr(torch, op), REALS) for op in ["logical_and", "logical_or", "logical_xor"]
    },
    **{
        op: unary(getattr(torch, op), REALS)
        for op in ["logical_not", "isnan", "isfinite", "sign", "floor", "ceil", "round", "trunc"]
        + ["expm1", "atan", "erf", "relu"]
    },
    **{
        op: unary(getattr(torch, op), ANALYTIC)
        for op in ["exp", "neg", "abs", "square", "sin", "cos", "sinh", "cosh"]
    },
    **{
        op: unary(getattr(torch, op), ANALYTIC, 0.25, 9)
        for op in ["sqrt", "rsqrt", "reciprocal", "log", "log2", "log10"]
    },
    **{op: unary(getattr(torch, op), REALS, -0.9, 0.9) for op in ["asin", "acos", "tan", "log1p"]},
    "tanh": unary(torch.tanh, REALS),
    "sigmoid": unary(torch.sigmoid, REALS),
    # On AVX-512, PyTorch's float32 kernel gives NaN for infinity.
    "gelu": unary(lambda x: F.gelu(x.double()).to(x.dtype), FLOATS),
    "silu": unary(F.silu, FLOATS),
    "clip": Case(lambda draw: (draw.any(), -1.0, 2.0), torch.clip),
    "where": Case(lambda draw: (draw.mask([2, 1, 1, 1]), *draw.pair()), torch.where, ANALYTIC),
    "full": Case(
        lambda draw: (draw.shape(), draw.randint(0, 9), draw.dtype),
        lambda shape, value, dtype: torch.full(shape, value, dtype=dtype),
        ANALYTIC,
    ),
    "arange": Case(
        lambda draw: (draw.randint(0, 3), draw.randint(4, 50), draw.randint(1, 3), draw.dtype),
        lambda start, end, step, dtype: torch.arange(start, end, step, dtype=dtype),
        REALS,
    ),
    "cast": Case(lambda draw: (draw.any(low=0), torch.float64), torch.Tensor.to, REALS + HALVES),
    "concat": Case(several, torch.concat, ANALYTIC),
    "stack": Case(several, torch.stack, ANALYTIC),
    "split": Case(split, lambda *arguments: list(torch.split(*arguments)), ANALYTIC),
    "copy_": Case(Draw.pair, lambda x, source: x.clone().copy_(source), ANALYTIC),
    "pad": Case(pad, F.pad),
    "index_select": Case(
        lambda draw: slices(draw, has_source=False),
        lambda x, index, axis: x.index_select(axis, index),
        ANALYTIC,
    ),
    "index_copy_": Case(slices, lambda x, i, source, axis: x.index_copy(axis, i, source), REALS),
    "index_add": Case(slices, lambda x, i, source, axis: x.index_add(axis, i, source), REALS),
    "gather": Case(
        lambda draw: elements(draw, has_source=False),
        lambda x, index, axis: x.gather(axis, index),
        ANALYTIC,
    ),
    "scatter_add": Case(elements, lambda x, i, source, axis: x.scatter_add(axis, i, source), REALS),
    "embedding": Case(lambda draw: (draw.indices([2, 3], 4), draw.tensor([4, 3])), F.embedding),
    "nonzero": Case(lambda draw: (draw.tensor(draw.shape(1)),), torch.nonzero, REALS),
    "masked_select": Case(lambda draw: (draw.tensor([3, 4]), draw.mask([4])), torch.masked_select),
    "unique": Case(lambda draw: (draw.any(),), lambda x: x.unique(True, True, True), REALS),
    "sum": reduction(torch.sum, ANALYTIC),
    "mean": reduction(torch.mean, FLOATS + COMPLEX),
    "max": reduction(torch.amax, REALS),
    "min": reduction(torch.amin, REALS),
    "logsumexp": Case(lambda draw: spread(draw)[:3], torch.logsumexp),
    "var": Case(spread, lambda x, axes, keep, less: x.var(axes, keepdim=keep, correction=less)),
    "cumsum": Case(Draw.along, torch.cumsum, REALS),
    "argmax": Case(lambda draw: (*draw.along(), draw.flag()), torch.argmax, REALS),
    "topk": Case(top, torch.topk),
    "sort": Case(
        lambda draw: (*draw.along(), draw.flag()),
        lambda x, axis, descending: x.sort(dim=axis, descending=descending, stable=True),
        REALS,
    ),
    "softmax": Case(Draw.along, torch.softmax, FLOATS + HALVES),
    "log_softmax": Case(Draw.along, torch.log_softmax),
    "layer_norm": Case(lambda draw: norm(draw, 2), lambda x, *rest: F.layer_norm(x, [5], *rest)),
    "rms_norm": Case(lambda draw: norm(draw, 1), lambda x, *rest: F.rms_norm(x, [5], *rest)),
    "group_norm": Case(grouped, lambda x, w, b, groups: F.group_norm(x.contiguous(), groups, w, b)),
    "rotary": Case(angles, rotated),
    "batch_norm": Case(batch_norm, normalised),
    "matmul": Case(matmul, torch.matmul, ANALYTIC),
    "linear": Case(linear, F.linear),
    "linear_relu": Case(linear, lambda *arguments: F.linear(*arguments).relu()),
    "linear_add": Case(lambda draw: linear(draw, True), lambda *it: F.linear(*it[:3]) + it[3]),
    "attention": Case(attention, attend),
    "conv2d": Case(convolution, F.conv2d),
    "conv2d_relu": Case(convolution, lambda *arguments: F.conv2d(*arguments).relu()),
    "conv2d_add_relu": Case(
        lambda draw: convolution(draw, has_residual=True),
        lambda *it: (F.conv2d(*it[:3], *it[4:]) + it[3]).relu(),
    ),
    "max_pool2d": Case(windows, F.max_pool2d),
    "max_pool2d_indices": Case(windows, lambda *it: F.max_pool2d(*it, return_indices=True)[1]),
    "avg_pool2d": Case(lambda draw: (*windows(draw), draw.flag()), average),
    "adaptive_avg_pool2d": Case(
        lambda draw: (draw.tensor([1, 2, 5, 4]), [draw.randint(1, 6), draw.randint(1, 4)]),
        F.adaptive_avg_pool2d,
    ),
    "to_dense": Case(lambda draw: (draw.any(),), torch.Tensor.to_dense, ANALYTIC),
    "cross_entropy": Case(
        labelled,
        lambda x, y, ignored, how: F.cross_entropy(x, y, ignore_index=ignored, reduction=how),
    ),
    "row_cross_entropy": Case(
        smoothed,
        lambda x, y, ignored, share: F.cross_entropy(
            x, y, ignore_index=ignored, reduction="none", label_smoothing=share
        ),
    ),
    "sgd_": Case(
        lambda draw: (draw.tensor([3, 4]), draw.tensor([3, 4]), 0.25),
        lambda param, grad, rate: param - rate * grad,
    ),
    "adam_": Case(adam, adam_step),
}
