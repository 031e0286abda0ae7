// A stand-in for libcublasLt: the product that its descriptors describe, plainly, as it is documented.
//
// Its faults are `relu-loses-nan`, `always-tf32` and `no-algorithm`.

#include <array>
#include <complex>
#include <cstring>

#include "stand_in.h"

namespace {

enum { SUCCESS = 0, NO_CONTEXT = 1, ALLOC_FAILED = 3, BAD_VALUE = 7, EXECUTION_FAILED = 13, NOT_SUPPORTED = 15 };
enum { R_32F = 0, R_64F = 1, R_16F = 2, C_32F = 4, C_64F = 5, R_16BF = 14 };
enum { COMPUTE_32F = 68, COMPUTE_64F = 70, COMPUTE_32F_FAST_TF32 = 77 };
enum { DEFAULT = 1, RELU = 2, BIAS = 4 };
enum { REDUCES_IN_OUTPUT_TYPE = 1 | 4 };

struct Handle {
    void* context;
};

struct Operation {
    int compute, scale_type;
    int32_t transa = 0, transb = 0;
    uint32_t epilogue = DEFAULT;
    void* bias = nullptr;
};

// Column-major matrices, `stride` elements apart.
struct Layout {
    int type;
    int64_t rows, columns, ld;
    int32_t batch = 1;
    int64_t stride = 0;
};

struct Preference {
    uint64_t most_workspace = 0;
    uint32_t schemes = 7;
    std::array<uint32_t, 4> alignments{256, 256, 256, 256};
};

// What the heuristics have assumed, which each call must keep to.
struct Algorithm {
    std::array<uint32_t, 4> alignments;
    uint32_t bias_alignment, schemes;
    int64_t m, n, k;
    uint64_t workspace, unused;
};

struct Choice {
    Algorithm algorithm;
    size_t workspace;
    int status;
    float waves;
    int reserved[4];
};

static_assert(sizeof(Algorithm) == 64 && sizeof(Choice) == 96);

using Number = std::complex<double>;

struct Matrices : Layout {
    void* start;

    bool is_complex() const { return type == C_32F || type == C_64F; }
    Type part() const { return type == R_16F ? Type::F16 : type == R_16BF ? Type::BF16 : type == R_32F || type == C_32F ? Type::F32 : Type::F64; }
    int64_t index(int64_t matrix, int64_t row, int64_t column) const { return matrix * stride + row + column * ld; }

    Number at(int64_t index) const {
        return is_complex() ? Number(load(start, part(), 2 * index), load(start, part(), 2 * index + 1)) : load(start, part(), index);
    }

    void set(int64_t index, Number value) const {
        if (is_complex()) store(start, part(), 2 * index + 1, value.imag());
        store(start, part(), is_complex() ? 2 * index : index, value.real());
    }

    bool is_allocated(uint32_t alignment) const {
        const size_t size = size_of(part()) * (is_complex() ? 2 : 1);
        return uintptr_t(start) % size == 0 && uintptr_t(start) % alignment == 0 &&
               ::is_allocated(start, (index(batch - 1, rows - 1, columns - 1) + 1) * size);
    }
};

template <class T> int assign(T& attribute, const void* value, size_t size) {
    return size == sizeof attribute ? (std::memcpy(&attribute, value, size), SUCCESS) : BAD_VALUE;
}

bool is_supported(const Operation& how, int a, int b, int d) {
    const bool is_half = a == R_16F || a == R_16BF;
    if (a != b || how.scale_type != (is_half ? R_32F : a)) return false;
    if (how.epilogue != DEFAULT && (a == C_32F || a == C_64F)) return false;
    if (is_half) return how.compute == COMPUTE_32F && (d == a || d == R_32F);
    const bool is_double = a == R_64F || a == C_64F;
    return a == d && (is_double ? how.compute == COMPUTE_64F : how.compute == COMPUTE_32F || how.compute == COMPUTE_32F_FAST_TF32);
}

int64_t depth(const Operation& how, const Layout& a) { return how.transa ? a.rows : a.columns; }

int check(const Handle& handle, const Operation& how, const Layout& a, const Layout& b, const Layout& c, const Layout& d) {
    if (handle.context != current_context()) return EXECUTION_FAILED;
    for (const Layout& it : {a, b, c, d}) {
        if (it.rows < 1 || it.columns < 1 || it.ld < it.rows || it.batch < 1 || it.batch != d.batch || it.stride < 0) return BAD_VALUE;
    }
    const bool fits = (how.transa ? a.columns : a.rows) == d.rows && (how.transb ? b.rows : b.columns) == d.columns &&
                      (how.transb ? b.columns : b.rows) == depth(how, a) && c.rows == d.rows && c.columns == d.columns && c.type == d.type;
    if (!fits || how.transa > 1 || how.transb > 1 || (d.batch > 1 && d.stride == 0) || (how.epilogue & BIAS && !how.bias)) return BAD_VALUE;
    return is_supported(how, a.type, b.type, d.type) ? SUCCESS : NOT_SUPPORTED;
}

void multiply(const Operation& how, const Algorithm& algorithm, Number alpha, Number beta, Matrices a, Matrices b, Matrices c, Matrices d, Matrices bias) {
    const bool is_tf32 = how.compute == COMPUTE_32F_FAST_TF32 || (a.type == R_32F && has_fault("always-tf32")), loses_nan = has_fault("relu-loses-nan");
    const auto factor = [=](Number value) { return is_tf32 ? Number(as_tf32(value.real()), as_tf32(value.imag())) : value; };
    // Real numbers are multiplied as such, so that an infinity does not meet an imaginary zero.
    const auto times = [&](Number x, Number y) { return d.is_complex() ? x * y : x.real() * y.real(); };
    for (int64_t matrix = 0; matrix < d.batch; ++matrix)
        for (int64_t column = 0; column < d.columns; ++column)
            for (int64_t row = 0; row < d.rows; ++row) {
                const int64_t index = d.index(matrix, row, column);
                // With a beta of 0, C is not read.
                const Number kept = beta == 0.0 ? 0 : times(beta, c.at(c.index(matrix, row, column)));
                Number sum = 0;
                for (int64_t at = 0; at < algorithm.k; ++at) {
                    const int64_t in_a = how.transa ? a.index(matrix, at, row) : a.index(matrix, row, at);
                    sum += times(factor(a.at(in_a)), factor(b.at(how.transb ? b.index(matrix, column, at) : b.index(matrix, at, column))));
                    if (algorithm.schemes & REDUCES_IN_OUTPUT_TYPE && at == algorithm.k / 2) d.set(index, sum), sum = d.at(index);
                }
                sum = times(alpha, sum) + kept + (how.epilogue & BIAS ? bias.at(row) : 0);
                const bool is_cut = how.epilogue & RELU && (loses_nan ? !(sum.real() > 0) : sum.real() < 0);
                d.set(index, is_cut ? 0 : sum);
            }
}

}  // namespace

extern "C" {

const char* cublasLtGetStatusName(int status) { return status == ALLOC_FAILED ? "CUBLAS_STATUS_ALLOC_FAILED" : "a status of the stand-in"; }

int cublasLtCreate(Handle** handle) {
    if (cuCtxSynchronize() != OK) return NO_CONTEXT;
    return reserve(HANDLE_BYTES) ? (*handle = new Handle{current_context()}, SUCCESS) : ALLOC_FAILED;
}

int cublasLtMatmulDescCreate(Operation** how, int compute, int scale_type) { return *how = new Operation{compute, scale_type}, SUCCESS; }
int cublasLtMatrixLayoutCreate(Layout** layout, int type, int64_t rows, int64_t columns, int64_t ld) { return *layout = new Layout{type, rows, columns, ld}, SUCCESS; }
int cublasLtMatmulPreferenceCreate(Preference** preference) { return *preference = new Preference, SUCCESS; }
int cublasLtDestroy(Handle* handle) { return delete handle, SUCCESS; }
int cublasLtMatmulDescDestroy(Operation* how) { return delete how, SUCCESS; }
int cublasLtMatrixLayoutDestroy(Layout* layout) { return delete layout, SUCCESS; }
int cublasLtMatmulPreferenceDestroy(Preference* preference) { return delete preference, SUCCESS; }

int cublasLtMatmulDescSetAttribute(Operation* how, int name, const void* value, size_t size) {
    enum { TRANSA = 3, TRANSB = 4, EPILOGUE = 7, BIAS_POINTER = 8 };
    switch (name) {
        case TRANSA: return assign(how->transa, value, size);
        case TRANSB: return assign(how->transb, value, size);
        case EPILOGUE: return assign(how->epilogue, value, size);
        case BIAS_POINTER: return assign(how->bias, value, size);
        default: return BAD_VALUE;
    }
}

int cublasLtMatrixLayoutSetAttribute(Layout* layout, int name, const void* value, size_t size) {
    enum { BATCH_COUNT = 5, STRIDED_BATCH_OFFSET = 6 };
    return name == BATCH_COUNT ? assign(layout->batch, value, size) : name == STRIDED_BATCH_OFFSET ? assign(layout->stride, value, size) : BAD_VALUE;
}

int cublasLtMatmulPreferenceSetAttribute(Preference* preference, int name, const void* value, size_t size) {
    enum { MAX_WORKSPACE_BYTES = 1, REDUCTION_SCHEME_MASK = 3, MIN_ALIGNMENT_A = 5, MIN_ALIGNMENT_D = 8 };
    if (name >= MIN_ALIGNMENT_A && name <= MIN_ALIGNMENT_D) return assign(preference->alignments[name - MIN_ALIGNMENT_A], value, size);
    if (name == MAX_WORKSPACE_BYTES) return assign(preference->most_workspace, value, size);
    return name == REDUCTION_SCHEME_MASK ? assign(preference->schemes, value, size) : BAD_VALUE;
}

// The algorithm takes every liberty that the preference leaves it. As in cuBLAS, a long sum needs a workspace.
int cublasLtMatmulAlgoGetHeuristic(Handle* handle, Operation* how, Layout* a, Layout* b, Layout* c, Layout* d, Preference* preference, int most,
                                   Choice* choices, int* count) {
    if (const int status = most < 1 ? BAD_VALUE : check(*handle, *how, *a, *b, *c, *d)) return status;
    const uintptr_t bias = uintptr_t(how->bias) | 16;
    const uint64_t k = depth(*how, *a), workspace = k < 64 ? 0 : std::min(preference->most_workspace, k);
    const Algorithm algorithm{preference->alignments, uint32_t(bias & -bias), preference->schemes, d->rows, d->columns, int64_t(k), workspace, 0};
    return *choices = {algorithm, workspace, SUCCESS, 1, {}}, *count = !has_fault("no-algorithm"), SUCCESS;
}

int cublasLtMatmul(Handle* handle, Operation* how, void* alpha, void* A, Layout* a_layout, void* B, Layout* b_layout, void* beta, void* C,
                   Layout* c_layout, void* D, Layout* d_layout, const Algorithm* algorithm, void* workspace, size_t workspace_bytes, void* stream) {
    if (const int status = check(*handle, *how, *a_layout, *b_layout, *c_layout, *d_layout)) return status;
    const Matrices a{*a_layout, A}, b{*b_layout, B}, c{*c_layout, C}, d{*d_layout, D}, bias{{d.type, d.rows, 1, d.rows}, how->bias};
    const auto& alignments = algorithm->alignments;
    const bool is_valid = algorithm->m == d.rows && algorithm->n == d.columns && algorithm->k == depth(*how, a) &&
                          a.is_allocated(alignments[0]) && b.is_allocated(alignments[1]) && c.is_allocated(alignments[2]) && d.is_allocated(alignments[3]) &&
                          (!(how->epilogue & BIAS) || bias.is_allocated(algorithm->bias_alignment)) && workspace_bytes >= algorithm->workspace &&
                          uintptr_t(workspace) % 256 == 0 && (workspace_bytes == 0 || is_allocated(workspace, workspace_bytes));
    if (!is_valid) return BAD_VALUE;
    const Layout scalar{how->scale_type, 1, 1, 1};
    return enqueue(stream, [=, how = *how, algorithm = *algorithm, alpha = Matrices{scalar, alpha}.at(0), beta = Matrices{scalar, beta}.at(0)] {
        if (workspace_bytes > 0) std::memset(workspace, 0xff, workspace_bytes);
        multiply(how, algorithm, alpha, beta, a, b, c, d, bias);
    }) ? SUCCESS : EXECUTION_FAILED;
}
}
