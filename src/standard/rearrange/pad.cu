// These are in the order of `Mode` in Rust.
enum Mode { CONSTANT, REFLECT, REPLICATE, CIRCULAR };

// The padding of one axis.
struct Border {
    i64 mode, size, before, after;

    i64 padded() const { return before + size + after; }

    // The index in `x` for one in the output, or -1 if there is none.
    i64 source(i64 index) const {
        index -= before;
        if (0 <= index && index < size) return index;
        if (mode == CONSTANT) return -1;
        if (mode == REFLECT) return index < 0 ? -index : 2 * (size - 1) - index;
        if (mode == REPLICATE) return index < 0 ? 0 : size - 1;
        // What a negative side removes is not wrapped around, and no side is longer than what is left.
        const i64 kept = size + smaller<i64>(before, 0) + smaller<i64>(after, 0);
        return index < 0 ? index + kept : index - kept;
    }
};

// `borders` are the number of axes, and then from the innermost the size of each and its padding before and after.
template <class T, int WORDS> void pad(const T* x, i64 mode, Array<WORDS> borders, i64 rows, T value, T* out) {
    constexpr int N = RUN<T>;
    const auto border = [&](int axis) { return Border{mode, borders[1 + 3 * axis], borders[2 + 3 * axis], borders[3 + 3 * axis]}; };
    const Border last = border(0);
    const RunAt<N> run(thread_index(), last.padded());
    if (run.row >= rows) return;

    i64 outer = run.row, start = 0, stride = last.size;
    bool has_row = true;
#pragma unroll
    for (int axis = 1; axis < (WORDS - 1) / 3; ++axis) {
        if (axis >= borders[0]) break;
        const i64 index = border(axis).source(axis + 1 < borders[0] ? split_off(outer, border(axis).padded()) : outer);
        has_row &= index >= 0, start += index * stride, stride *= border(axis).size;
    }

    Pack<T, N> values;
    const i64 first = run.column - last.before;
    if (has_row && first >= 0 && first + run.len <= last.size) {
        values = load_run<N>(x + start + first, 1, run.len);
    } else {
#pragma unroll
        for (int at = 0; at < N; ++at) {
            const i64 index = has_row && at < run.len ? last.source(run.column + at) : -1;
            values.at[at] = index < 0 ? value : x[start + index];
        }
    }
    store_run(out + run.row * last.padded() + run.column, 1, run.len, values);
}
