// A stand-in for libcublas: the strided batched product, plainly, as it is documented.

#include <complex>
#include <optional>

#include "stand_in.h"

namespace {

enum { SUCCESS = 0, NO_CONTEXT = 1, ALLOC_FAILED = 3, BAD_VALUE = 7, EXECUTION_FAILED = 13, NOT_SUPPORTED = 15 };
enum { R_32F = 0, R_64F = 1, R_16F = 2, C_32F = 4, C_64F = 5, R_16BF = 14 };
enum { COMPUTE_32F = 68, COMPUTE_64F = 70, COMPUTE_32F_FAST_TF32 = 77 };

struct Handle {
    void* context;
    void* stream = nullptr;
};

using Number = std::complex<double>;

// Column-major matrices, `stride` elements apart.
struct Matrices {
    void* start;
    int type;
    int64_t ld, stride;
    bool is_transposed;

    bool is_complex() const { return type == C_32F || type == C_64F; }
    Type part() const { return type == R_16F ? Type::F16 : type == R_16BF ? Type::BF16 : type == R_32F || type == C_32F ? Type::F32 : Type::F64; }
    int64_t index(int64_t batch, int64_t row, int64_t column) const { return batch * stride + (is_transposed ? column + row * ld : row + column * ld); }

    Number at(int64_t index) const {
        return is_complex() ? Number(load(start, part(), 2 * index), load(start, part(), 2 * index + 1)) : load(start, part(), index);
    }

    void set(int64_t index, Number value) const {
        if (is_complex()) store(start, part(), 2 * index + 1, value.imag());
        store(start, part(), is_complex() ? 2 * index : index, value.real());
    }

    bool holds(int64_t batch, int64_t rows, int64_t columns) const {
        const size_t size = size_of(part()) * (is_complex() ? 2 : 1);
        return ld >= (is_transposed ? columns : rows) && stride >= 0 && uintptr_t(start) % size == 0 &&
               is_allocated(start, (index(batch - 1, rows - 1, columns - 1) + 1) * size);
    }
};

bool is_supported(int a, int b, int c, int compute) {
    if (a != b) return false;
    if (compute == COMPUTE_64F) return a == c && (a == R_64F || a == C_64F);
    const bool is_half = compute == COMPUTE_32F && (a == R_16F || a == R_16BF);
    if (is_half) return c == a || c == R_32F;
    return (compute == COMPUTE_32F || compute == COMPUTE_32F_FAST_TF32) && a == c && (a == R_32F || a == C_32F);
}

}  // namespace

extern "C" {

int cublasGetProperty(int part, int* value) { return *value = stand_in_version(part), SUCCESS; }
const char* cublasGetStatusName(int status) { return status == ALLOC_FAILED ? "CUBLAS_STATUS_ALLOC_FAILED" : "a status of the stand-in"; }

int cublasCreate_v2(Handle** handle) {
    if (cuCtxSynchronize() != OK) return NO_CONTEXT;
    return reserve(HANDLE_BYTES) ? (*handle = new Handle{current_context()}, SUCCESS) : ALLOC_FAILED;
}

int cublasDestroy_v2(Handle* handle) { return delete handle, SUCCESS; }
int cublasSetStream_v2(Handle* handle, void* stream) { return handle->stream = stream, SUCCESS; }
int cublasSetWorkspace_v2(Handle*, void* start, size_t bytes) { return uintptr_t(start) % 256 == 0 && is_allocated(start, bytes) ? SUCCESS : BAD_VALUE; }
int cublasSetMathMode(Handle*, int mode) { return (mode & ~16) <= 4 ? SUCCESS : BAD_VALUE; }

int cublasGemmStridedBatchedEx_64(Handle* handle, int transa, int transb, int64_t m, int64_t n, int64_t k, void* alpha,
                                  void* A, int a_type, int64_t lda, long long a_stride,
                                  void* B, int b_type, int64_t ldb, long long b_stride, void* beta,
                                  void* C, int c_type, int64_t ldc, long long c_stride, int64_t batch, int compute, int) {
    if (handle->context != current_context()) return EXECUTION_FAILED;
    if (!is_supported(a_type, b_type, c_type, compute)) return NOT_SUPPORTED;
    const Matrices a{A, a_type, lda, a_stride, transa != 0}, b{B, b_type, ldb, b_stride, transb != 0}, c{C, c_type, ldc, c_stride, false};
    if (transa > 1 || transb > 1 || m < 1 || n < 1 || k < 1 || batch < 1 || (batch > 1 && c_stride == 0)) return BAD_VALUE;
    if (!a.holds(batch, m, k) || !b.holds(batch, k, n) || !c.holds(batch, m, n)) return BAD_VALUE;

    const int factor_type = c_type == R_16F || c_type == R_16BF ? R_32F : c_type;
    const Number scale = Matrices{alpha, factor_type, 1, 0, false}.at(0), kept = Matrices{beta, factor_type, 1, 0, false}.at(0);
    const auto operand = [=](Number value) { return compute == COMPUTE_32F_FAST_TF32 ? Number(as_tf32(value.real()), as_tf32(value.imag())) : value; };
    // Real numbers are multiplied as such, so that an infinity does not meet an imaginary zero.
    const auto times = [=](Number x, Number y) { return c.is_complex() ? x * y : x.real() * y.real(); };
    return enqueue(handle->stream, [=] {
        for (int64_t matrix = 0; matrix < batch; ++matrix)
            for (int64_t column = 0; column < n; ++column)
                for (int64_t row = 0; row < m; ++row) {
                    Number sum = 0;
                    for (int64_t at = 0; at < k; ++at) sum += times(operand(a.at(a.index(matrix, row, at))), operand(b.at(b.index(matrix, at, column))));
                    // With a beta of 0, C is not read.
                    const int64_t index = c.index(matrix, row, column);
                    c.set(index, times(scale, sum) + (kept == 0.0 ? 0 : times(kept, c.at(index))));
                }
    }) ? SUCCESS : EXECUTION_FAILED;
}
}
