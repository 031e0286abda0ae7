inline i64 term(i64 start, i64 step, i64 index) { return i64(u64(start) + u64(index) * u64(step)); }
inline f64 term(f64 start, f64 step, i64 index) { return start + f64(index) * step; }

template <class Number, class T> void arange(Number start, Number step, i64 len, T* out) {
    const i64 at = thread_index();
    if (at < len) out[at] = cast<T>(term(start, step, at));
}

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
