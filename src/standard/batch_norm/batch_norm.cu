// `sizes` are the elements, the channels, and how far apart those are in `out`.
template <class T, class XAxes, class C>
void batch_norm(const T* x, XAxes axes, const C* mean, const C* variance, const C* weight, const C* bias, f64 epsilon,
                Array<3> sizes, T* out) {
    const i64 at = thread_index();
    if (at >= sizes[0]) return;
    const i64 channel = i64(u64(at) / u64(sizes[2]) % u64(sizes[1]));
    const C normal = (widen(x[axes.offset(at)]) - mean[channel]) / sqrt(variance[channel] + C(epsilon));
    out[at] = cast<T>((weight ? normal * weight[channel] : normal) + (bias ? bias[channel] : C(0)));
}
