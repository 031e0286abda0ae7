template <class T> void uniform(f64 low, f64 high, f64 most, Generator generator, i64 len, T* out) {
    const i64 at = thread_index();
    if (at < len) out[at] = cast<T>(smaller(low + generator.uniform(at) * (high - low), most));
}

template <class T> void normal(f64 mean, f64 deviation, Generator generator, i64 len, T* out) {
    const i64 at = thread_index();
    if (at < len) out[at] = cast<T>(mean + generator.normal(at) * deviation);
}

template <class T, class C> void dropout(const T* x, i64 least_kept, C scale, Generator generator, i64 len, T* out, Bool* kept) {
    constexpr int N = RUN<T>;
    const i64 first = thread_index() * N;
    const int own = run_len<N>(len - first);
    if (own == 0) return;
    const auto values = load_run<N>(x + first, 1, own);
    Pack<C, N> results;
    Pack<Bool, N> stays;
#pragma unroll
    for (int at = 0; at < N; ++at) {
        stays.at[at].bits = least_kept == 0 || generator.counts(first + at)[0] >= least_kept;
        results.at[at] = stays.at[at].bits ? widen(values.at[at]) * scale : C(0);
    }
    store_run(out + first, 1, own, cast_for(out, results));
    store_run(kept + first, 1, own, stays);
}
