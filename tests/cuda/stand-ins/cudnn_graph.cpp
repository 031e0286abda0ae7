// Checks a graph of cuDNN's operations, and computes it one operation after another, as each is documented.
//
// Its faults are `relu-loses-nan`, `wrong-convolution` and `wrong-attention`.

#include "cudnn_graph.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "stand_in.h"

namespace {

Type element(int type) { return type == FLOAT ? Type::F32 : type == HALF ? Type::F16 : Type::BF16; }

template <class Visit> void each_index(Index dims, Visit visit) {
    for (int64_t n = 0; n < dims[0]; ++n)
        for (int64_t c = 0; c < dims[1]; ++c)
            for (int64_t h = 0; h < dims[2]; ++h)
                for (int64_t w = 0; w < dims[3]; ++w) visit(Index{n, c, h, w});
}

// The elements of a tensor, in row-major order.
struct Values {
    Index dims;
    std::vector<double> all;

    explicit Values(Index dims = {}, double value = 0) : dims(dims), all(dims[0] * dims[1] * dims[2] * dims[3], value) {}

    double& operator[](Index at) { return all[((at[0] * dims[1] + at[1]) * dims[2] + at[2]) * dims[3] + at[3]]; }

    // The element that serves index `at` of a tensor with `larger` dims. Each serves an equal run of neighbours.
    double& serving(Index at, Index larger) {
        for (int axis = 0; axis < 4; ++axis) at[axis] = dims[axis] == larger[axis] ? at[axis] : at[axis] / (larger[axis] / dims[axis]);
        return (*this)[at];
    }
};

void require(bool holds, const char* mistake) {
    if (!holds) std::fprintf(stderr, "the stand-in for libcudnn: %s\n", mistake), std::abort();
}

bool divides(Index smaller, Index larger) {
    return std::equal(smaller.begin(), smaller.end(), larger.begin(), [](int64_t small, int64_t large) { return large % small == 0; });
}

bool is_convolution(const Operation& it) { return it.kind >= CONVOLUTION_FORWARD && it.kind <= CONVOLUTION_BACKWARD_DATA; }

bool fits(const Operation& it) {
    const Index first = it.tensors[0].dims, out = it.out.dims;
    if (is_convolution(it)) {
        const Index weight = it.tensors[1].dims, y = it.tensors[2].dims;
        const auto size = [&](int axis) { return 1 + (first[2 + axis] + 2 * it.padding[axis] - (weight[2 + axis] - 1) * it.dilations[axis] - 1) / it.strides[axis]; };
        return first[1] % weight[1] == 0 && weight[0] % (first[1] / weight[1]) == 0 && y == Index{first[0], weight[0], size(0), size(1)};
    }
    if (it.kind == OPERATION_MATMUL) {
        const Index b = it.tensors[1].dims;
        return first[3] == b[2] && first[0] == b[0] && first[1] % b[1] == 0 && out == Index{first[0], first[1], first[2], b[3]};
    }
    if (it.kind == OPERATION_REDUCTION) return divides(out, first);
    if (it.kind == OPERATION_RESHAPE) return it.out.numel() == it.tensors[0].numel();
    for (const Tensor& input : it.tensors) {
        for (int axis = 0; axis < 4; ++axis) require(input.dims[axis] == 1 || input.dims[axis] == out[axis], "an operand does not broadcast");
    }
    return true;
}

void check_attention_operand(const Tensor& tensor) {
    require(tensor.type == FLOAT || tensor.type == HALF || tensor.type == BFLOAT16, "a mask is not of floats");
    const auto [batch, heads, rows, columns] = tensor.dims;
    if (columns == 1) return require(tensor.type == FLOAT && tensor.strides == Index{heads * rows, rows, 1, 1}, "statistics are not packed floats");
    // A key or a value may be given transposed.
    const int inner = tensor.strides[3] == 1 ? 3 : 2;
    require(tensor.strides[inner] == 1, "a row is not contiguous");
    for (int axis = 0; axis < 4; ++axis) require(axis == inner || tensor.strides[axis] * size_of(element(tensor.type)) % 16 == 0, "a row is not aligned");
}

Values convolve(const Operation& it, std::map<int64_t, Values>& known, Liberties liberties) {
    Values out(it.out.dims);
    const auto values = [&](int index) -> Values& { return it.tensors[index].id == it.out.id ? out : known.at(it.tensors[index].id); };
    Values &x = values(0), &weight = values(1), &y = values(2);
    const auto factor = [&](double value) { return liberties.rounds_to_tf32 ? as_tf32(value) : value; };
    const int64_t groups = x.dims[1] / weight.dims[1], shift = has_fault("wrong-convolution");
    each_index(y.dims, [&](Index at) {
        each_index({1, weight.dims[1], weight.dims[2], weight.dims[3]}, [&](Index tap) {
            const auto source = [&](int axis) { return at[2 + axis] * it.strides[axis] - it.padding[axis] + tap[2 + axis] * it.dilations[axis]; };
            const Index pixel{at[0], at[1] / (y.dims[1] / groups) * weight.dims[1] + tap[1], source(0) + shift, source(1)};
            const bool is_inside = 0 <= pixel[2] && pixel[2] < x.dims[2] && 0 <= pixel[3] && pixel[3] < x.dims[3];
            // The real depthwise kernels leave the padding out, so a factor that is not finite makes no NaN of it.
            if (!is_inside && (&out == &x || (groups > 1 && weight.dims[1] == 1))) return;
            tap[0] = at[1];
            if (&out == &x) x[pixel] += factor(y[at]) * factor(weight[tap]);
            else if (&out == &y) y[at] += factor(is_inside ? x[pixel] : 0) * factor(weight[tap]);
            else weight[tap] += factor(is_inside ? x[pixel] : 0) * factor(y[at]);
        });
    });
    return out;
}

Values pointwise(const Operation& it, std::map<int64_t, Values>& known) {
    Values out(it.out.dims);
    std::vector<Values*> inputs;
    for (const Tensor& input : it.tensors) inputs.push_back(&known.at(input.id));
    const bool keeps_nan = it.keeps_nan && !has_fault("relu-loses-nan"), sees_ahead = has_fault("wrong-attention");
    const auto value = [&](Index at) -> double {
        const auto input = [&](int index) { return inputs.at(index)->serving(at, out.dims); };
        switch (it.mode) {
            case ADD: return input(0) + input(1);
            case SUB: return input(0) - input(1);
            case MUL: return input(0) * input(1);
            case DIV: return input(0) / input(1);
            case EXP: return std::exp(input(0));
            case LOG: return std::log(input(0));
            case RELU_FWD: return input(0) > 0 || (keeps_nan && std::isnan(input(0))) ? input(0) : 0;
            case CMP_GE: return input(0) + sees_ahead >= input(1);
            case GEN_INDEX: return at[it.axis];
            case BINARY_SELECT: return input(2) != 0 ? input(0) : input(1);
            default: return require(false, "a pointwise mode is unknown"), 0;
        }
    };
    each_index(out.dims, [&](Index at) { out[at] = value(at); });
    return out;
}

Values result(const Operation& it, std::map<int64_t, Values>& known, Liberties liberties) {
    if (is_convolution(it)) return convolve(it, known, liberties);
    if (it.kind == OPERATION_POINTWISE) return pointwise(it, known);
    Values &first = known.at(it.tensors[0].id), out(it.out.dims, it.kind == OPERATION_REDUCTION && it.mode == REDUCE_MAX ? -INFINITY : 0);
    if (it.kind == OPERATION_MATMUL) {
        Values& b = known.at(it.tensors[1].id);
        each_index(out.dims, [&](Index at) {
            const int64_t group = at[1] / (out.dims[1] / b.dims[1]);
            for (int64_t term = 0; term < first.dims[3]; ++term) out[at] += first[{at[0], at[1], at[2], term}] * b[{at[0], group, term, at[3]}];
        });
    } else if (it.kind == OPERATION_REDUCTION) {
        each_index(first.dims, [&](Index at) {
            double& total = out.serving(at, first.dims);
            total = it.mode == REDUCE_MAX ? std::fmax(total, first[at]) : total + first[at];
        });
    } else {
        // A reshape reads the same memory with other dims and strides.
        std::map<int64_t, double> memory;
        each_index(first.dims, [&](Index at) { memory[it.tensors[0].offset(at)] = first[at]; });
        each_index(out.dims, [&](Index at) { out[at] = memory.at(it.out.offset(at)); });
    }
    return out;
}

}  // namespace

bool is_valid(const Graph& graph) {
    const bool is_attention = std::none_of(graph.begin(), graph.end(), is_convolution);
    for (const Operation& it : graph) {
        if (!fits(it)) return false;
        std::vector<Tensor> tensors = it.tensors;
        tensors.push_back(it.out);
        for (const Tensor& tensor : tensors) {
            if (is_attention && tensor.is_in_memory()) check_attention_operand(tensor);
        }
    }
    return true;
}

void compute(const Graph& graph, const std::map<int64_t, void*>& addresses, Liberties liberties) {
    static int runs;
    const double noise = liberties.varies ? 1 + 1e-6 * (++runs % 5) : 1;
    std::map<int64_t, Values> known;
    for (const Operation& it : graph) {
        for (const Tensor& input : it.tensors) {
            if (input.id == it.out.id || known.count(input.id)) continue;
            Values& values = known[input.id] = Values(input.dims);
            each_index(input.dims, [&](Index at) { values[at] = load(addresses.at(input.id), element(input.type), input.offset(at)); });
        }
        Values& out = known[it.out.id] = result(it, known, liberties);
        if (it.out.type == INT32 || it.out.type == BOOLEAN) continue;
        each_index(out.dims, [&](Index at) {
            float rounded;
            store(&rounded, element(it.out.type), 0, out[at] * noise);
            out[at] = load(&rounded, element(it.out.type), 0);
            if (!it.out.is_virtual) store(addresses.at(it.out.id), element(it.out.type), it.out.offset(at), out[at]);
        });
    }
}
