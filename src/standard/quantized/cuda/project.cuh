// Products of a few rows of `x`, as row kernels over the weight's rows. A team of threads owns one row of the weight, and reads
// it once for all `ROWS`. The norm before the product scales its sums, and the gate or the residual after it is part of its store.
//
// The order of a sum does not depend on `ROWS`.

constexpr int THREADS = 128;

// The format of a weight that is not quantised.
struct Dense;

// `x` has `rows` of `depth` elements. If the kernel is compiled for more rows, the last is read again.
template <class T, class Gain> struct Input {
    const T* x;
    const Gain* gain;
    i64 rows, depth;
    bool normalizes;
    f32 epsilon;

    const T* row(int number) const { return x + smaller<i64>(number, rows - 1) * depth; }
};

template <int ROWS, int TEAM, class In, class W> void add_dense(const In& in, const W* weights, f32 (&sums)[ROWS]) {
    constexpr int N = RUN<W>, BATCH = 4;
    for (i64 first = threadIdx.x % TEAM * N; first < in.depth; first += BATCH * TEAM * N) {
        // All the loads of a batch are issued before any is used.
        Pack<W, N> runs[BATCH];
#pragma unroll
        for (int run = 0; run < BATCH; ++run) {
            const i64 at = first + run * TEAM * N;
            runs[run] = load_run<N>(weights + at, 1, run_len<N>(in.depth - at));
        }
#pragma unroll
        for (int run = 0; run < BATCH; ++run) {
            const i64 at = first + run * TEAM * N;
            const int len = run_len<N>(in.depth - at);
            if (len == 0) break;
            const auto gains = load_run<N>(in.gain ? in.gain + at : in.gain, 1, in.gain ? len : 0);
#pragma unroll
            for (int row = 0; row < ROWS; ++row) {
                const auto x = load_run<N>(in.row(row) + at, 1, len);
#pragma unroll
                for (int lane = 0; lane < N; ++lane) {
                    const f32 weight = cast<f32>(runs[run].at[lane]), gain = in.gain ? cast<f32>(gains.at[lane]) : 1.0f;
                    sums[row] = fma(weight * gain, cast<f32>(x.at[lane]), sums[row]);
                }
            }
        }
    }
}

// A thread takes whole blocks, so neighbouring threads read far apart in `x`. That is fast only from shared memory, which has
// `STAGED` floats. There each block takes one element more than it has, so that neighbours lie in different banks.
template <int ROWS, int TEAM, class F, int STAGED, class In> void add_quantized(const In& in, const u8* weights, f32 (&sums)[ROWS]) {
    constexpr int STEP = F::ELEMENTS + 1, BLOCKS = STAGED / ROWS / STEP;
    f32* staged = dynamic_shared<f32>();
    for (i64 first = 0, blocks = in.depth / F::ELEMENTS; first < blocks; first += BLOCKS) {
        const int count = int(smaller<i64>(BLOCKS, blocks - first));
        __syncthreads();
        for (int at = threadIdx.x; at < count * F::ELEMENTS; at += THREADS) {
            const i64 column = first * F::ELEMENTS + at;
            const f32 gain = in.gain ? cast<f32>(in.gain[column]) : 1.0f;
#pragma unroll
            for (int row = 0; row < ROWS; ++row) staged[row * BLOCKS * STEP + at + at / F::ELEMENTS] = cast<f32>(in.row(row)[column]) * gain;
        }
        __syncthreads();
        for (int block = int((threadIdx.x + TEAM - first % TEAM) % TEAM); block < count; block += TEAM) {
            F::decode(weights + (first + block) * F::BYTES, [&](int index, f32 element) {
#pragma unroll
                for (int row = 0; row < ROWS; ++row) sums[row] = fma(element, staged[(row * BLOCKS + block) * STEP + index], sums[row]);
            });
        }
    }
}

// Gives every member of a team its sums. Every thread must call it.
template <int ROWS, int TEAM> void add_over_team(f32 (&sums)[ROWS]) {
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
#pragma unroll
        for (int apart = (TEAM < 32 ? TEAM : 32) / 2; apart > 0; apart /= 2) sums[row] += __shfl_xor_sync(~0u, sums[row], apart);
    }
    if constexpr (TEAM > 32) {
        __shared__ f32 of_warps[ROWS][THREADS / 32];
        __syncthreads();
#pragma unroll
        for (int row = 0; row < ROWS; ++row) {
            if (threadIdx.x % 32 == 0) of_warps[row][threadIdx.x / 32] = sums[row];
        }
        __syncthreads();
#pragma unroll
        for (int row = 0; row < ROWS; ++row) {
            sums[row] = 0;
#pragma unroll
            for (int warp = 0; warp < TEAM / 32; ++warp) sums[row] += of_warps[row][threadIdx.x / TEAM * (TEAM / 32) + warp];
        }
    }
}

// One weight of a launch, whose `outputs` rows are in the format `F`.
template <int ROWS, int TEAM, class F, int STAGED, class W, class T> struct Projection {
    const W* weight;
    const T* bias;
    i64 outputs;
    T* out;

    i64 blocks() const { return (outputs * TEAM + THREADS - 1) / THREADS; }
    i64 column(i64 block) const { return block * (THREADS / TEAM) + threadIdx.x / TEAM; }

    // The team's column of the result, before the norm and the bias. A team past the last column computes that one again.
    template <class In> void multiply(const In& in, i64 block, f32 (&sums)[ROWS]) const {
        const i64 own = smaller(column(block), outputs - 1);
        if constexpr (is_same<F, Dense>) add_dense<ROWS, TEAM>(in, weight + own * in.depth, sums);
        else add_quantized<ROWS, TEAM, F, STAGED>(in, weight + own * (in.depth / F::ELEMENTS) * F::BYTES, sums);
        add_over_team<ROWS, TEAM>(sums);
    }

    // Stores `result(row, column, scale)` for each row, where `scale` is that of the row's norm.
    template <class In, class Result> void store(const In& in, i64 block, Result result) const {
        f32 squares[ROWS] = {};
        if (in.normalizes) {
            constexpr int N = RUN<T>;
            for (i64 at = threadIdx.x * N; at < in.depth; at += THREADS * N) {
#pragma unroll
                for (int row = 0; row < ROWS; ++row) {
                    const auto x = load_run<N>(in.row(row) + at, 1, run_len<N>(in.depth - at));
#pragma unroll
                    for (int lane = 0; lane < N; ++lane) squares[row] = fma(cast<f32>(x.at[lane]), cast<f32>(x.at[lane]), squares[row]);
                }
            }
            add_over_team<ROWS, THREADS>(squares);
        }
        if (threadIdx.x % TEAM != 0 || column(block) >= outputs) return;
#pragma unroll
        for (int row = 0; row < ROWS; ++row) {
            const f32 scale = in.normalizes && in.depth > 0 ? 1 / sqrt(squares[row] / f32(in.depth) + in.epsilon) : 1;
            if (row < in.rows) out[row * outputs + column(block)] = cast<T>(result(row, column(block), scale));
        }
    }

    f32 biased(f32 sum, i64 column) const { return bias ? sum + cast<f32>(bias[column]) : sum; }

    // Computes thread block number `block` if that is one of this weight's, and returns its number among those of the next.
    template <class In> i64 project(const In& in, const T* residual, i64 block) const {
        if (block >= 0 && block < blocks()) {
            f32 sums[ROWS] = {};
            multiply(in, block, sums);
            store(in, block, [&](int row, i64 column, f32 scale) {
                const f32 sum = biased(sums[row] * scale, column);
                return residual ? sum + cast<f32>(residual[row * outputs + column]) : sum;
            });
        }
        return block - blocks();
    }

    template <class In, class Up> void gate(const In& in, const Up& up) const {
        f32 gates[ROWS] = {}, ups[ROWS] = {};
        multiply(in, blockIdx.x, gates);
        up.multiply(in, blockIdx.x, ups);
        store(in, blockIdx.x, [&](int row, i64 column, f32 scale) {
            const f32 gate = biased(gates[row] * scale, column);
            return gate / (1 + exp(-gate)) * up.biased(ups[row] * scale, column);
        });
    }
};
