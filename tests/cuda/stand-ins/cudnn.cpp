// A stand-in for libcudnn: the forward convolution in NHWC, plainly, as it is documented.
//
// As in cuDNN 9, some parts are files of their own. One that is missing aborts the process.

#include <dlfcn.h>

#include <cstdlib>
#include <string>

#include "stand_in.h"

namespace {

enum { SUCCESS = 0, NO_CONTEXT = 1001, MISMATCH = 1002, BAD_PARAM = 2000, NOT_SUPPORTED = 3000, INTERNAL_ERROR = 4000, EXECUTION_FAILED = 5000 };
enum { FLOAT = 0, HALF = 2, BFLOAT16 = 9 };
enum { NHWC = 1, CROSS_CORRELATION = 1, FMA_MATH = 3, IMPLICIT_GEMM = 0, IMPLICIT_PRECOMP_GEMM = 1 };

struct Handle {
    void* context;
    void* stream = nullptr;
};

// Images, or filters.
struct Tensor {
    int type, n, c, h, w;

    Type element() const { return type == FLOAT ? Type::F32 : type == HALF ? Type::F16 : Type::BF16; }
    int64_t numel() const { return int64_t(n) * c * h * w; }
    int64_t index(int image, int channel, int row, int column) const { return ((int64_t(image) * h + row) * w + column) * c + channel; }
    bool is_at(const void* start) const { return uintptr_t(start) % 16 == 0 && is_allocated(start, numel() * size_of(element())); }
};

struct Window {
    int pad_h, pad_w, u, v, dilation_h, dilation_w;
    int groups = 1, math = 0;
};

int check_part(const std::string& name) {
    void* const part = dlopen(("libcudnn_" + name + ".so.9").c_str(), RTLD_NOW);
    if (!part) std::abort();
    return reinterpret_cast<int (*)(int)>(dlsym(part, "stand_in_version"))(1) == stand_in_version(1) ? SUCCESS : MISMATCH;
}

int describe(Tensor* tensor, int format, Tensor given) {
    if (given.n < 1 || given.c < 1 || given.h < 1 || given.w < 1) return BAD_PARAM;
    if (format != NHWC || given.numel() > INT32_MAX || (given.type != FLOAT && given.type != HALF && given.type != BFLOAT16)) return NOT_SUPPORTED;
    return *tensor = given, SUCCESS;
}

double correlate(const Tensor& x, const void* images, const Tensor& weight, const void* filters, const Window& window,
                 int image, int filter, int row, int column) {
    const auto operand = [&](double value) { return x.type == FLOAT && window.math != FMA_MATH ? as_tf32(value) : value; };
    const int first_channel = filter / (weight.n / window.groups) * weight.c;
    // The real depthwise kernels leave the padding out, so a weight that is not finite makes no NaN of it.
    const bool skips_padding = window.groups > 1 && weight.c == 1;
    double sum = 0;
    for (int r = 0; r < weight.h; ++r)
        for (int s = 0; s < weight.w; ++s) {
            const int down = row * window.u - window.pad_h + r * window.dilation_h;
            const int across = column * window.v - window.pad_w + s * window.dilation_w;
            const bool is_inside = 0 <= down && down < x.h && 0 <= across && across < x.w;
            if (skips_padding && !is_inside) continue;
            for (int c = 0; c < weight.c; ++c) {
                const double value = is_inside ? load(images, x.element(), x.index(image, first_channel + c, down, across)) : 0;
                sum += operand(value) * operand(load(filters, weight.element(), weight.index(filter, c, r, s)));
            }
        }
    return sum;
}

}  // namespace

extern "C" {

int cudnnGetProperty(int part, int* value) { return check_part("graph"), *value = stand_in_version(part), SUCCESS; }
size_t cudnnGetCudartVersion() { return 12080; }
int cudnnGraphVersionCheck() { return check_part("graph"); }
int cudnnOpsVersionCheck() { return check_part("ops"); }
int cudnnCnnVersionCheck() { return check_part("cnn"); }
const char* cudnnGetErrorString(int status) { return status == MISMATCH ? "CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH" : "a status of the stand-in"; }

int cudnnCreate(Handle** handle) {
    if (cudnnGraphVersionCheck() || cudnnOpsVersionCheck() || cudnnCnnVersionCheck()) return MISMATCH;
    if (cuCtxSynchronize() != OK) return NO_CONTEXT;
    return reserve(HANDLE_BYTES) ? (*handle = new Handle{current_context()}, SUCCESS) : INTERNAL_ERROR;
}

int cudnnDestroy(Handle* handle) { return delete handle, SUCCESS; }
int cudnnSetStream(Handle* handle, void* stream) { return handle->stream = stream, SUCCESS; }
int cudnnCreateTensorDescriptor(Tensor** tensor) { return *tensor = new Tensor{}, SUCCESS; }
int cudnnCreateFilterDescriptor(Tensor** filter) { return *filter = new Tensor{}, SUCCESS; }
int cudnnCreateConvolutionDescriptor(Window** window) { return *window = new Window{}, SUCCESS; }
int cudnnDestroyTensorDescriptor(Tensor* tensor) { return delete tensor, SUCCESS; }
int cudnnDestroyFilterDescriptor(Tensor* filter) { return delete filter, SUCCESS; }
int cudnnDestroyConvolutionDescriptor(Window* window) { return delete window, SUCCESS; }
int cudnnSetTensor4dDescriptor(Tensor* tensor, int format, int type, int n, int c, int h, int w) { return describe(tensor, format, {type, n, c, h, w}); }
int cudnnSetFilter4dDescriptor(Tensor* filter, int type, int format, int k, int c, int h, int w) { return describe(filter, format, {type, k, c, h, w}); }
int cudnnSetConvolutionGroupCount(Window* window, int groups) { return groups < 1 ? BAD_PARAM : (window->groups = groups, SUCCESS); }
int cudnnSetConvolutionMathType(Window* window, int math) { return window->math = math, SUCCESS; }

int cudnnSetConvolution2dDescriptor(Window* window, int pad_h, int pad_w, int u, int v, int dilation_h, int dilation_w, int mode, int compute) {
    if (pad_h < 0 || pad_w < 0 || u < 1 || v < 1 || dilation_h < 1 || dilation_w < 1) return BAD_PARAM;
    if (mode != CROSS_CORRELATION || compute != FLOAT) return NOT_SUPPORTED;
    return *window = {pad_h, pad_w, u, v, dilation_h, dilation_w, window->groups, window->math}, SUCCESS;
}

// As in cuDNN, not every algorithm takes every convolution.
int cudnnGetConvolutionForwardWorkspaceSize(Handle*, Tensor* x, Tensor* weight, Window* window, Tensor* y, int algorithm, size_t* bytes) {
    const auto size = [](int input, int pad, int taps, int dilation, int stride) { return 1 + (input + 2 * pad - ((taps - 1) * dilation + 1)) / stride; };
    if (x->type != weight->type || x->type != y->type || x->n != y->n || y->c != weight->n || x->c != weight->c * window->groups ||
        weight->n % window->groups != 0 || y->h != size(x->h, window->pad_h, weight->h, window->dilation_h, window->u) ||
        y->w != size(x->w, window->pad_w, weight->w, window->dilation_w, window->v)) {
        return BAD_PARAM;
    }
    *bytes = algorithm == IMPLICIT_GEMM ? 0 : 4 * y->h * y->w + 1000;
    const bool is_dilated = window->dilation_h > 1 || window->dilation_w > 1;
    return algorithm == IMPLICIT_GEMM || (algorithm == IMPLICIT_PRECOMP_GEMM && !is_dilated) ? SUCCESS : NOT_SUPPORTED;
}

int cudnnConvolutionForward(Handle* handle, const float* alpha, Tensor* x, const void* images, Tensor* weight, const void* filters, Window* window,
                            int algorithm, void* workspace, size_t workspace_bytes, const float* beta, Tensor* y, void* out) {
    size_t needed;
    if (const int status = cudnnGetConvolutionForwardWorkspaceSize(handle, x, weight, window, y, algorithm, &needed)) return status;
    if (handle->context != current_context()) return EXECUTION_FAILED;
    if (!x->is_at(images) || !weight->is_at(filters) || !y->is_at(out) || workspace_bytes < needed || !is_allocated(workspace, needed)) return BAD_PARAM;
    return enqueue(handle->stream, [=, x = *x, weight = *weight, window = *window, y = *y, alpha = *alpha, beta = *beta] {
        for (int64_t at = 0; at < y.numel(); ++at) {
            const double sum = correlate(x, images, weight, filters, window, at / y.c / y.w / y.h, at % y.c, at / y.c / y.w % y.h, at / y.c % y.w);
            store(out, y.element(), at, alpha * sum + (beta == 0 ? 0 : beta * load(out, y.element(), at)));
        }
    }) ? SUCCESS : EXECUTION_FAILED;
}
}
