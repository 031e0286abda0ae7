// A thread for each pair of elements.
template <class T> void rotary(const T* x, const i64* positions, f64 theta, i64 pairs, i64 tokens, i64 half, T* out) {
    if (thread_index() >= pairs) return;
    const i64 row = thread_index() / half, pair = thread_index() % half, at = 2 * half * row + pair;
    const f64 angle = f64(positions[row % tokens]) * pow(theta, -f64(pair) / f64(half));
    const Compute<T> sine = sin(angle), cosine = cos(angle), first = widen(x[at]), second = widen(x[at + half]);
    out[at] = cast<T>(first * cosine - second * sine);
    out[at + half] = cast<T>(second * cosine + first * sine);
}
