template <class F> Complex<F> operator+(Complex<F> a, Complex<F> b) { return {a.re + b.re, a.im + b.im}; }

template <class F> Complex<F> operator*(Complex<F> a, Complex<F> b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

template <class F> F scaled(F value, f64 by) { return value * F(by); }
template <class F> Complex<F> scaled(Complex<F> value, f64 by) { return {value.re * F(by), value.im * F(by)}; }

// One element of `scale · x · y + residual` for each thread. `x_starts` and `y_starts` find the row and the column of
// each element, and `steps` lead along those. `sizes` are the elements of `out`, and the terms of each.
template <class T, class XStarts, class YStarts, class U, class Elements>
void multiply(const T* x, XStarts x_starts, const T* y, YStarts y_starts, Array<2> steps, Array<2> sizes, f64 scale,
              const U* residual, Elements elements, U* out) {
    const i64 index = thread_index(), at = elements.offset(index);
    if (index >= sizes[0]) return;
    x += x_starts.offset(index), y += y_starts.offset(index);
    Compute<T> sum{};
    for (i64 term = 0; term < sizes[1]; ++term) sum = sum + widen(x[term * steps[0]]) * widen(y[term * steps[1]]);
    out[at] = cast<U>(residual ? scaled(sum, scale) + widen(residual[at]) : scaled(sum, scale));
}

// An epilogue, in place. `sizes` are the elements of `out`, and those of its last axis.
template <class T, class Elements> void finish(const T* residual, const T* bias, bool relu, Array<2> sizes, Elements elements, T* out) {
    const i64 index = thread_index(), at = elements.offset(index);
    if (index >= sizes[0]) return;
    Compute<T> value = widen(out[at]);
    if (residual) value = value + widen(residual[at]);
    if (bias) value = value + widen(bias[index % sizes[1]]);
    if constexpr (!is_complex<T>) value = relu && value < 0 ? 0 : value;
    out[at] = cast<T>(value);
}
