constexpr int ROWS = 4;

// `x` and `out` are matrices whose rows each have all the channels. `sizes` are the rows, the channels, and how far apart those
// are. A thread takes the same run of `ROWS` rows, so that it works out each scale once for all of them.
template <class T, class C>
void batch_norm(const T* x, const C* mean, const C* variance, const C* weight, const C* bias, C epsilon, Array<3> sizes, T* out) {
    constexpr int N = RUN<T>;
    const i64 row_len = sizes[1] * sizes[2];
    const RunAt<N> run(thread_index(), row_len);
    const i64 first = run.row * ROWS * row_len + run.column;
    const int rows = run_len<ROWS>(sizes[0] - run.row * ROWS);
    if (rows == 0) return;
    Pack<T, N> values[ROWS];
#pragma unroll
    for (int row = 0; row < ROWS; ++row) values[row] = load_run<N>(x + first + row * row_len, 1, row < rows ? run.len : 0);

    i64 channel = run.column;
    i64 in_channel = split_off(channel, sizes[2]);
    C centre = 0, scale = 0, shift = 0;
#pragma unroll
    for (int at = 0; at < N; ++at) {
        if (at < run.len && (at == 0 || in_channel == 0)) {
            centre = mean[channel], shift = bias ? bias[channel] : C(0);
            scale = (weight ? weight[channel] : C(1)) / sqrt(variance[channel] + epsilon);
        }
        if (++in_channel == sizes[2]) in_channel = 0, ++channel;
#pragma unroll
        for (int row = 0; row < ROWS; ++row) values[row].at[at] = cast<T>((widen(values[row].at[at]) - centre) * scale + shift);
    }
#pragma unroll
    for (int row = 0; row < ROWS; ++row) store_run(out + first + row * row_len, 1, row < rows ? run.len : 0, values[row]);
}
