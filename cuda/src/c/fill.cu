template <class Elements, class T> void fill(f64 value, i64 len, Elements elements, T* out) {
    if (thread_index() < len) out[elements.offset(thread_index())] = cast<T>(value);
}
