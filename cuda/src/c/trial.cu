template <class T> void draw(i64 seed, i64 len, T* out) {
    if (thread_index() < len) out[thread_index()] = cast<T>(2 * Generator{u64(seed), 0}.uniform(thread_index()) - 1);
}

// One block finds whether all elements agree, to `tolerance` times the largest finite one. The others must be equal.
template <class T> void compare(const T* found, const T* expected, i64 len, f64 tolerance, i64* agrees) {
    f64 largest = 0, worst = 0;
    for (i64 at = threadIdx.x; at < len; at += blockDim.x) {
        const f64 own = widen(found[at]), right = widen(expected[at]);
        if (fabs(right) < infinity<f64>()) largest = larger(largest, fabs(right));
        const bool is_equal = own == right || (own != own && right != right);
        if (!is_equal) worst = larger(worst, fabs(own - right));
    }
    largest = block_max(largest), worst = block_max(worst);
    if (threadIdx.x == 0) *agrees = worst <= tolerance * largest;
}
