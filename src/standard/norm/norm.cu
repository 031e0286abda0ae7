// The mean of `term` over this block's row.
template <class T, class Term> Compute<T> row_mean(const T* row, i64 width, Term term) {
    Compute<T> sum = 0;
    for (i64 at = threadIdx.x; at < width; at += blockDim.x) sum += term(widen(row[at]));
    return block_sum(sum) / Compute<T>(width);
}

template <class C> C affine(C normal, const C* weight, const C* bias, i64 at) {
    return (weight ? normal * weight[at] : normal) + (bias ? bias[at] : C(0));
}

template <class T, class C> void layer_norm(const T* x, const C* weight, const C* bias, f64 epsilon, i64 width, T* out) {
    x += blockIdx.x * width, out += blockIdx.x * width;
    // Far from zero, a rounded mean is off by much of the spread. Its remainder is not.
    const C rough = row_mean(x, width, [](C value) { return value; });
    const C remainder = row_mean(x, width, [=](C value) { return value - rough; });
    const auto centred = [=](C value) { return value - rough - remainder; };
    const C variance = row_mean(x, width, [=](C value) { return centred(value) * centred(value); });
    const C scale = 1 / sqrt(variance + C(epsilon));
    for (i64 at = threadIdx.x; at < width; at += blockDim.x) {
        out[at] = cast<T>(affine(centred(widen(x[at])) * scale, weight, bias, at));
    }
}

template <class T, class C> void rms_norm(const T* x, const C* weight, f64 epsilon, i64 width, T* out) {
    x += blockIdx.x * width, out += blockIdx.x * width;
    const C scale = 1 / sqrt(row_mean(x, width, [](C value) { return value * value; }) + C(epsilon));
    for (i64 at = threadIdx.x; at < width; at += blockDim.x) {
        out[at] = cast<T>(affine<C>(widen(x[at]) * scale, weight, nullptr, at));
    }
}

// `sizes` are the elements, the channels, and how far apart those are in `out`.
template <class T, class XAxes, class C>
void batch_norm(const T* x, XAxes axes, const C* mean, const C* variance, const C* weight, const C* bias, f64 epsilon,
                Array<3> sizes, T* out) {
    const i64 at = thread_index();
    if (at >= sizes[0]) return;
    const i64 channel = i64(u64(at) / u64(sizes[2]) % u64(sizes[1]));
    const C normal = (widen(x[axes.offset(at)]) - mean[channel]) / sqrt(variance[channel] + C(epsilon));
    out[at] = cast<T>(affine(normal, weight, bias, channel));
}
