inline i64 term(i64 start, i64 step, i64 index) { return i64(u64(start) + u64(index) * u64(step)); }
inline f64 term(f64 start, f64 step, i64 index) { return start + f64(index) * step; }

template <class Number, class T> void arange(Number start, Number step, i64 len, T* out) {
    const i64 at = thread_index();
    if (at < len) out[at] = cast<T>(term(start, step, at));
}
