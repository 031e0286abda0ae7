// A graph of cuDNN's operations, as the stand-in reads it from the descriptors.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

enum DataType { FLOAT = 0, HALF = 2, INT32 = 4, BFLOAT16 = 9, BOOLEAN = 11 };
enum Mode { ADD = 0, MUL = 1, DIV = 6, SUB = 9, EXP = 13, LOG = 15, RELU_FWD = 100, CMP_GE = 303, GEN_INDEX = 501, BINARY_SELECT = 601 };
enum Reduction { REDUCE_ADD = 0, REDUCE_MAX = 3 };

// The classes of descriptor.
enum Class {
    POINTWISE = 0, CONVOLUTION = 1, ENGINE = 2, ENGINECFG = 3, ENGINEHEUR = 4, EXECUTION_PLAN = 5, CONVOLUTION_FORWARD = 10,
    CONVOLUTION_BACKWARD_FILTER = 11, CONVOLUTION_BACKWARD_DATA = 12, OPERATION_POINTWISE = 13, OPERATIONGRAPH = 15, VARIANT_PACK = 16,
    TENSOR = 17, MATMUL = 18, OPERATION_MATMUL = 19, REDUCTION = 21, OPERATION_REDUCTION = 22, OPERATION_RESHAPE = 31,
};

using Index = std::array<int64_t, 4>;

struct Tensor {
    int64_t id;
    int type;
    Index dims, strides;
    bool is_virtual, is_by_value;

    bool is_in_memory() const { return !is_virtual && !is_by_value; }
    int64_t numel() const { return dims[0] * dims[1] * dims[2] * dims[3]; }
    int64_t offset(Index at) const { return at[0] * strides[0] + at[1] * strides[1] + at[2] * strides[2] + at[3] * strides[3]; }
    size_t bytes() const { return (offset({dims[0] - 1, dims[1] - 1, dims[2] - 1, dims[3] - 1}) + 1) * (type == FLOAT ? 4 : 2); }
};

struct Operation {
    int kind;
    // Those of a convolution are x, the weight and y, of which `out` is one. Those of the others are their inputs.
    std::vector<Tensor> tensors;
    Tensor out;
    // The pointwise mode or the reduction.
    int mode = 0;
    int64_t axis = 0;
    bool keeps_nan = false;
    std::array<int64_t, 2> strides = {}, padding = {}, dilations = {};
};

using Graph = std::vector<Operation>;

// What an engine does besides computing the graph.
struct Liberties {
    bool rounds_to_tf32 = false, varies = false;
};

// Whether the shapes fit, as far as cuDNN checks them. A graph that it would wrongly accept, or crash on, ends the process.
bool is_valid(const Graph& graph);

// Computes the graph. `addresses` has each tensor that is not virtual, by its id.
void compute(const Graph& graph, const std::map<int64_t, void*>& addresses, Liberties liberties);
