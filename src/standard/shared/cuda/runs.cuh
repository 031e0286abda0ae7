// A *run* is a few neighbours that one thread takes. It moves as a vector where it is whole, contiguous and aligned.
#include "opwright/elementwise.cuh"

// The elements of a run of 16 bytes.
template <class T> constexpr int RUN = 16 / sizeof(T);

template <int N, class T> bool is_vector(const T* first, i64 step, int len) {
    return N > 1 && len == N && step == 1 && u64(first) % alignof(Words<sizeof(T) * N>) == 0;
}

// The elements past `len` are zeros.
template <int N, class T> Pack<T, N> load_run(const T* first, i64 step, int len) {
    if (is_vector<N>(first, step, len)) return load_vector<N>(first);
    Pack<T, N> run{};
#pragma unroll
    for (int at = 0; at < N; ++at) {
        if (at < len) run.at[at] = first[at * step];
    }
    return run;
}

template <class T, int N> void store_run(T* first, i64 step, int len, const Pack<T, N>& run) {
    if (is_vector<N>(first, step, len)) return store_vector(first, run);
#pragma unroll
    for (int at = 0; at < N; ++at) {
        if (at < len) first[at * step] = run.at[at];
    }
}

// How many of `left` elements a run takes.
template <int N> int run_len(i64 left) { return int(larger<i64>(0, smaller<i64>(left, N))); }

// Returns `number` modulo `dim`, and leaves the quotient in it. Unsigned numbers that fit 32 bits are divided in those.
inline i64 split_off(i64& number, i64 dim) {
    const i64 whole = number;
    number = (whole | dim) >> 32 ? i64(u64(whole) / u64(dim)) : i64(u32(whole) / u32(dim));
    return whole - number * dim;
}

// Where run number `number` is in a matrix, each of whose rows starts a new run.
template <int N> struct RunAt {
    i64 row, column;
    int len;

    RunAt(i64 number, i64 row_len) : row(number) {
        column = split_off(row, (row_len + N - 1) / N) * N;
        len = run_len<N>(row_len - column);
    }
};
