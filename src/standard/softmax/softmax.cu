// A lane is the work of one block, or if `is_alone` of one thread.
template <class T> void softmax(const T* x, i64 lanes, i64 len, i64 inner, bool is_alone, bool takes_log, T* out) {
    using C = Compute<T>;
    const i64 lane = is_alone ? thread_index() : blockIdx.x;
    if (lane >= lanes) return;
    const i64 first = is_alone ? 0 : threadIdx.x, step = is_alone ? 1 : blockDim.x;
    const i64 start = lane / inner * len * inner + lane % inner;

    C largest = lowest<C>();
    for (i64 at = first; at < len; at += step) largest = larger(largest, widen(x[start + at * inner]));
    if (!is_alone) largest = block_max(largest);

    // One thread may have a long lane, whose sum would stall in a float.
    f64 sum = 0;
    for (i64 at = first; at < len; at += step) sum += exp(widen(x[start + at * inner]) - largest);
    const C total = is_alone ? C(sum) : block_sum(C(sum));

    const C scale = takes_log ? log(total) : 1 / total;
    for (i64 at = first; at < len; at += step) {
        const C shifted = widen(x[start + at * inner]) - largest;
        out[start + at * inner] = cast<T>(takes_log ? shifted - scale : exp(shifted) * scale);
    }
}
