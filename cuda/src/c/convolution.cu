// A convolution and its two gradients, by their definitions. Dims are listed as the memory lies: N, H, W, C.
// `sliding` has the strides, the padding and the dilations, each for H and W, and then the number of groups.

using Dims = Array<4>;

struct Index { i64 n, h, w, c; };

inline i64 numel(Dims dims) { return dims[0] * dims[1] * dims[2] * dims[3]; }
inline i64 offset(Dims dims, Index at) { return ((at.n * dims[1] + at.h) * dims[2] + at.w) * dims[3] + at.c; }
inline Index index_at(Dims dims, i64 at) { return {at / dims[3] / dims[2] / dims[1], at / dims[3] / dims[2] % dims[1], at / dims[3] % dims[2], at % dims[3]}; }

// Where on `axis` of the image a tap falls, with the window at `position`.
inline i64 source(Array<7> sliding, int axis, i64 position, i64 tap) { return position * sliding[axis] - sliding[2 + axis] + tap * sliding[4 + axis]; }

// The position of the window at which a tap falls on `pixel`, or -1 if it steps over that.
inline i64 position(Array<7> sliding, int axis, i64 pixel, i64 tap) {
    const i64 start = pixel - source(sliding, axis, 0, tap);
    return start % sliding[axis] == 0 ? start / sliding[axis] : -1;
}

// An element of some images, which are zero outside.
template <class T> Compute<T> padded(const T* images, Dims dims, Index at) {
    const bool is_inside = 0 <= at.h && at.h < dims[1] && 0 <= at.w && at.w < dims[2];
    return is_inside ? widen(images[offset(dims, at)]) : 0;
}

// A thread for each element of `y`.
template <class T> void convolve(const T* x, const T* weight, Dims x_dims, Dims weight_dims, Dims y_dims, Array<7> sliding, T* y) {
    if (thread_index() >= numel(y_dims)) return;
    const Index at = index_at(y_dims, thread_index());
    const i64 first_channel = at.c / (y_dims[3] / sliding[6]) * weight_dims[3];
    Compute<T> sum = 0;
    for (i64 h = 0; h < weight_dims[1]; ++h)
        for (i64 w = 0; w < weight_dims[2]; ++w)
            for (i64 c = 0; c < weight_dims[3]; ++c) {
                const Index pixel{at.n, source(sliding, 0, at.h, h), source(sliding, 1, at.w, w), first_channel + c};
                sum += padded(x, x_dims, pixel) * widen(weight[offset(weight_dims, {at.c, h, w, c})]);
            }
    y[thread_index()] = cast<T>(sum);
}

// A thread for each element of `x`.
template <class T> void x_grad(const T* weight, const T* y, Dims x_dims, Dims weight_dims, Dims y_dims, Array<7> sliding, T* x) {
    if (thread_index() >= numel(x_dims)) return;
    const Index at = index_at(x_dims, thread_index());
    const i64 filters = y_dims[3] / sliding[6], first_filter = at.c / weight_dims[3] * filters;
    Compute<T> sum = 0;
    for (i64 h = 0; h < weight_dims[1]; ++h)
        for (i64 w = 0; w < weight_dims[2]; ++w) {
            const i64 row = position(sliding, 0, at.h, h), column = position(sliding, 1, at.w, w);
            for (i64 filter = first_filter; filter < first_filter + filters; ++filter) {
                sum += padded(y, y_dims, {at.n, row, column, filter}) * widen(weight[offset(weight_dims, {filter, h, w, at.c % weight_dims[3]})]);
            }
        }
    x[thread_index()] = cast<T>(sum);
}

// A block for each element of `weight`.
template <class T> void weight_grad(const T* x, const T* y, Dims x_dims, Dims weight_dims, Dims y_dims, Array<7> sliding, T* weight) {
    const Index tap = index_at(weight_dims, blockIdx.x);
    const i64 channel = tap.n / (y_dims[3] / sliding[6]) * weight_dims[3] + tap.c;
    Compute<T> sum = 0;
    for (i64 pixel = threadIdx.x; pixel < y_dims[0] * y_dims[1] * y_dims[2]; pixel += blockDim.x) {
        const i64 element = pixel * y_dims[3] + tap.n;
        const Index at = index_at(y_dims, element);
        sum += padded(x, x_dims, {at.n, source(sliding, 0, at.h, tap.h), source(sliding, 1, at.w, tap.w), channel}) * widen(y[element]);
    }
    sum = block_sum(sum);
    if (threadIdx.x == 0) weight[blockIdx.x] = cast<T>(sum);
}
