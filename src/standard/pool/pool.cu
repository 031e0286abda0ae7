// The dims N, C, H, W, and then their strides.
using Images = Array<8>;

// Taps, stride and padding.
using Window = Array<3>;

// What the window at `position` covers of an axis.
inline Array<2> covered(const Window& window, i64 position, i64 input, i64 output) {
    if (window[0] == 0) return {{position * input / output, ((position + 1) * input + output - 1) / output}};
    const i64 start = position * window[1] - window[2];
    return {{larger<i64>(start, 0), smaller(start + window[0], input)}};
}

// Shows `visit` each element of this thread's window, and gives their number. That is 0 only for a
// thread past the end.
template <class T, class Visit>
i64 each_tap(const T* x, const Images& from, const Window& rows, const Window& columns, const Images& to, Visit visit) {
    const i64 at = thread_index();
    if (at >= to[0] * to[1] * to[2] * to[3]) return 0;
    const i64 image = at / to[4] % to[0], channel = at / to[5] % to[1];
    const Array<2> down = covered(rows, at / to[6] % to[2], from[2], to[2]);
    const Array<2> across = covered(columns, at / to[7] % to[3], from[3], to[3]);
    for (i64 row = down[0]; row < down[1]; ++row) {
        for (i64 column = across[0]; column < across[1]; ++column) {
            visit(widen(x[image * from[4] + channel * from[5] + row * from[6] + column * from[7]]));
        }
    }
    return (down[1] - down[0]) * (across[1] - across[0]);
}

template <class T> void max_pool(const T* x, Images from, Window rows, Window columns, bool, T* out, Images to) {
    Compute<T> largest = lowest<Compute<T>>();
    if (each_tap(x, from, rows, columns, to, [&](Compute<T> value) { largest = larger(largest, value); })) {
        out[thread_index()] = cast<T>(largest);
    }
}

template <class T>
void average_pool(const T* x, Images from, Window rows, Window columns, bool counts_padding, T* out, Images to) {
    f64 sum = 0;
    if (const i64 count = each_tap(x, from, rows, columns, to, [&](Compute<T> value) { sum += value; })) {
        out[thread_index()] = cast<T>(sum / f64(counts_padding ? rows[0] * columns[0] : count));
    }
}
