template <class T> void uniform(f64 low, f64 high, f64 most, Generator generator, i64 len, T* out) {
    const i64 at = thread_index();
    if (at < len) out[at] = cast<T>(smaller(low + generator.uniform(at) * (high - low), most));
}

template <class T> void normal(f64 mean, f64 deviation, Generator generator, i64 len, T* out) {
    const i64 at = thread_index();
    if (at < len) out[at] = cast<T>(mean + generator.normal(at) * deviation);
}

template <class T> void dropout(const T* x, f64 p, Generator generator, i64 len, T* out, Bool* kept) {
    const i64 at = thread_index();
    if (at >= len) return;
    const bool stays = p == 0 || generator.uniform(at) >= p;
    kept[at] = Bool{stays};
    out[at] = stays ? cast<T>(widen(x[at]) * Compute<T>(1 / (1 - p))) : T{};
}
