// What the C of a row kernel uses: the team of threads that owns a row, and the runs in which it takes that row.
#pragma once
#include "opwright/elementwise.cuh"

// Each reducer has an identity, and combines two values.
struct Sum {
    template <class T> static T identity() { return T{}; }
    template <class T> static T of(T a, T b) { return step::add_(a, b); }
};

struct Max {
    template <class T> static T identity() { return lowest<T>(); }
    template <class T> static T of(T a, T b) { return larger(a, b); }
};

struct Min {
    template <class T> static T identity() { return highest<T>(); }
    template <class T> static T of(T a, T b) { return smaller(a, b); }
};

template <class T> T shuffled(T value, int apart) {
    if constexpr (is_complex<T>) return {shuffled(value.re, apart), shuffled(value.im, apart)};
    else return __shfl_xor_sync(~0u, value, apart);
}

// The SIZE threads that own a row. Its members are neighbours in the block, unless ACROSS: then neighbours own
// neighbouring rows, which suits rows that lie side by side in memory.
template <int SIZE, int BLOCK, bool ACROSS> struct Team {
    static constexpr int size = SIZE, in_block = BLOCK / SIZE;

    static int member() { return ACROSS ? threadIdx.x / in_block : threadIdx.x % SIZE; }
    static int slot() { return ACROSS ? threadIdx.x % in_block : threadIdx.x / SIZE; }

    // Gives each member the combination of all their values, in a fixed order. Every thread of the block must call it.
    // Each reduction of a kernel has its own NUMBER, and so its own shared memory, which spares a second barrier.
    template <class Reducer, int NUMBER, class T> static T reduce(T value) {
        if constexpr (ACROSS) {
            return reduce_across<Reducer>(value);
        } else {
            value = reduce_lanes<Reducer, (SIZE < 32 ? SIZE : 32)>(value);
            if constexpr (SIZE > 32) {
                constexpr int WARPS = SIZE / 32;
                __shared__ T of_warps[BLOCK / 32];
                if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = value;
                __syncthreads();
                value = reduce_lanes<Reducer, WARPS>(of_warps[slot() * WARPS + threadIdx.x % WARPS]);
            }
            return value;
        }
    }

    // Before the team takes another row, every member must have read the results for this one.
    static void finish_row() {
        if constexpr (SIZE > 32 && !ACROSS) __syncthreads();
    }

    template <class Reducer, int LANES, class T> static T reduce_lanes(T value) {
#pragma unroll
        for (int apart = LANES / 2; apart > 0; apart /= 2) value = Reducer::of(value, shuffled(value, apart));
        return value;
    }

    template <class Reducer, class T> static T reduce_across(T value) {
        if constexpr (SIZE > 1) {
            __shared__ T of_threads[BLOCK];
            __syncthreads();
            of_threads[threadIdx.x] = value;
            __syncthreads();
            value = of_threads[slot()];
            for (int other = 1; other < SIZE; ++other) value = Reducer::of(value, of_threads[other * in_block + slot()]);
        }
        return value;
    }

    // Combines what the `count` segments of a split row have left in `results`.
    template <class Reducer, int NUMBER, class T> static T join(const T* results, i64 count) {
        T value = Reducer::template identity<T>();
        for (i64 segment = member(); segment < count; segment += SIZE) value = Reducer::of(value, results[segment]);
        return reduce<Reducer, NUMBER>(value);
    }
};

// A held run, for one more stage. The compiler must not keep what the last stage made of it, such as its widened
// elements, since those would take more registers than the run itself.
template <class T, int N> Pack<T, N> afresh(const Pack<T, N>& run) {
    if constexpr (sizeof run < 4) {
        return run;
    } else {
        auto words = with_bits_of<Words<sizeof run>>(run);
#pragma unroll
        for (u32& word : words.at) word = opaque(word);
        return with_bits_of<Pack<T, N>>(words);
    }
}

// An operand steps along a row by one stride, or by several axes.
inline i64 offset_of(i64 stride, i64 column) { return column * stride; }
template <int N> i64 offset_of(const Axes<N>& axes, i64 column) { return axes.offset(column); }
inline bool is_dense(i64 stride) { return stride == 1; }
template <int N> bool is_dense(const Axes<N>&) { return false; }

// How many elements lie between the last boundary of a vector of N and `row`.
template <int N, class T> int lead_of(const T* row) { return int(reinterpret_cast<u64>(row) / sizeof(T) % N); }

// Up to N neighbouring elements of a row of `width`, from column `first`. The first and the last run of a row may reach
// past its ends, so that those between them are aligned.
template <int N> struct Stretch {
    i64 first, width;

    bool has(int lane) const { return u64(first + lane) < u64(width); }

    template <class T, class Along> bool is_vector(const T* row, const Along& along) const {
        const bool is_aligned = reinterpret_cast<u64>(row + first) % alignof(Pack<T, N>) == 0;
        return is_dense(along) && first >= 0 && first + N <= width && is_aligned;
    }

    template <class T, class Along> Pack<T, N> load(const T* row, const Along& along) const {
        if (is_vector(row, along)) return load_vector<N>(row + first);
        Pack<T, N> pack{};
#pragma unroll
        for (int lane = 0; lane < N; ++lane) {
            if (has(lane)) pack.at[lane] = row[offset_of(along, first + lane)];
        }
        return pack;
    }

    template <class T, class Along> void store(T* row, const Along& along, const Pack<T, N>& pack) const {
        if (is_vector(row, along)) return store_vector(row + first, pack);
#pragma unroll
        for (int lane = 0; lane < N; ++lane) {
            if (has(lane)) row[offset_of(along, first + lane)] = pack.at[lane];
        }
    }
};

inline i64 checked_position(i64 position, i64 width, Failure failure) {
    if (u64(position) >= u64(width)) failure.report(position);
    return position;
}
