// A thread takes `N` channels of one pixel. With `ACROSS` that is a run of them, and neighbouring threads take neighbouring
// runs. Otherwise it is one, and they take neighbouring columns.
template <bool ACROSS, class T> constexpr int CHANNELS = ACROSS ? RUN<T> : 1;

// The dims N, C, H, W, and then their strides.
using Images = Array<8>;

// Taps, stride and padding. Taps of 0 stand for adaptive windows.
using Window = Array<3>;

inline i64 quotient(i64 number, i64 by) { return split_off(number, by), number; }

struct Range {
    i64 start, end;

    i64 len() const { return end - start; }
};

// What the window at `position` covers of an axis.
inline Range covered(const Window& window, i64 position, i64 input, i64 output) {
    if (window[0] == 0) return {quotient(position * input, output), quotient((position + 1) * input + output - 1, output)};
    const i64 start = position * window[1] - window[2];
    return {larger<i64>(start, 0), smaller(start + window[0], input)};
}

// The positions of the windows that cover `index` of an axis.
inline Range covering(const Window& window, i64 index, i64 input, i64 output) {
    if (window[0] == 0) return covered(window, index, output, input);
    const i64 padded = index + window[2];
    return {padded < window[0] ? 0 : quotient(padded - window[0], window[1]) + 1, smaller(quotient(padded, window[1]) + 1, output)};
}

template <bool ACROSS, int N> struct Pixel {
    i64 image, channel, row, column;
    // A thread past the end has a `len` of 0.
    int len;

    Pixel(i64 number, const Images& of) : image(number) {
        if (ACROSS) channel = split_off(image, (of[1] + N - 1) / N) * N;
        column = split_off(image, of[3]);
        row = split_off(image, of[2]);
        if (!ACROSS) channel = split_off(image, of[1]);
        len = image < of[0] ? run_len<N>(of[1] - channel) : 0;
    }

    // These channels of another pixel of the image.
    template <class T> Pack<T, N> load(const T* first, const Images& of, i64 row, i64 column) const {
        return load_run<N>(first + image * of[4] + channel * of[5] + row * of[6] + column * of[7], of[5], len);
    }

    template <class T, class Value> void store(T* first, const Images& of, const Pack<Value, N>& values) const {
        store_run(first + image * of[4] + channel * of[5] + row * of[6] + column * of[7], of[5], len, cast_for(first, values));
    }
};

// Gives each window's largest element, or with `INDICES` where the first such is in its channel.
template <bool ACROSS, bool INDICES, class T, class Out> void max_pool(const T* x, Images from, Window rows, Window columns, Out* out, Images to) {
    constexpr int N = CHANNELS<ACROSS, T>;
    const Pixel<ACROSS, N> pixel(thread_index(), to);
    if (pixel.len == 0) return;
    const Range down = covered(rows, pixel.row, from[2], to[2]), across = covered(columns, pixel.column, from[3], to[3]);
    Pack<Compute<T>, N> largest;
    Pack<Out, N> indices;
#pragma unroll
    for (int at = 0; at < N; ++at) largest.at[at] = lowest<Compute<T>>(), indices.at[at] = cast<Out>(down.start * from[3] + across.start);
    for (i64 row = down.start; row < down.end; ++row) {
        for (i64 column = across.start; column < across.end; ++column) {
            const auto values = pixel.load(x, from, row, column);
#pragma unroll
            for (int at = 0; at < N; ++at) {
                const Compute<T> value = widen(values.at[at]), best = largest.at[at];
                if (best == best && !(value <= best)) largest.at[at] = value, indices.at[at] = cast<Out>(row * from[3] + column);
            }
        }
    }
    if constexpr (INDICES) pixel.store(out, to, indices);
    else pixel.store(out, to, largest);
}

constexpr int THREADS = 256;

// A `team` of threads shares each window. In a block of `THREADS`, the members of a team are `apart`.
template <bool ACROSS, class T>
void average_pool(const T* x, Images from, Window rows, Window columns, bool counts_padding, i64 team, T* out, Images to) {
    constexpr int N = CHANNELS<ACROSS, T>;
    const u32 teams = THREADS / u32(team), apart = ACROSS ? teams : 1, member = threadIdx.x / apart % u32(team);
    const Pixel<ACROSS, N> pixel(i64(blockIdx.x) * teams + (ACROSS ? threadIdx.x % teams : threadIdx.x / u32(team)), to);
    const Range down = covered(rows, pixel.row, from[2], to[2]), across = covered(columns, pixel.column, from[3], to[3]);
    const i64 taps = pixel.len > 0 ? down.len() * across.len() : 0;

    Pack<f64, N> sums{};
    i64 row = member, rows_on = team;
    i64 column = split_off(row, across.len());
    const i64 columns_on = split_off(rows_on, across.len());
#pragma unroll 4
    for (i64 tap = member; tap < taps; tap += team) {
        const auto values = pixel.load(x, from, down.start + row, across.start + column);
#pragma unroll
        for (int at = 0; at < N; ++at) sums.at[at] += widen(values.at[at]);
        row += rows_on, column += columns_on;
        if (column >= across.len()) ++row, column -= across.len();
    }

    __shared__ f64 offered[N][THREADS];
    for (u32 half = u32(team) / 2; half > 0; half /= 2) {
        // A thread offers its sums once, and then has no further part.
#pragma unroll
        for (int at = 0; at < N; ++at) {
            if (half <= member && member < 2 * half) offered[at][threadIdx.x] = sums.at[at];
        }
        __syncthreads();
#pragma unroll
        for (int at = 0; at < N; ++at) {
            if (member < half) sums.at[at] += offered[at][threadIdx.x + half * apart];
        }
    }
    if (member > 0 || pixel.len == 0) return;
    const f64 count = f64(counts_padding ? rows[0] * columns[0] : taps);
#pragma unroll
    for (int at = 0; at < N; ++at) sums.at[at] /= count;
    pixel.store(out, to, sums);
}

// Gives a pixel of `x_grad` the sum, over the windows that cover it, of what `share` leaves of their gradients.
template <bool ACROSS, class T, class Share>
void collect(const T* out_grad, const Images& from, const Window& rows, const Window& columns, T* x_grad, const Images& to, Share share) {
    constexpr int N = CHANNELS<ACROSS, T>;
    const Pixel<ACROSS, N> pixel(thread_index(), to);
    if (pixel.len == 0) return;
    const Range down = covering(rows, pixel.row, to[2], from[2]), across = covering(columns, pixel.column, to[3], from[3]);
    Pack<Compute<T>, N> totals{};
    for (i64 row = down.start; row < down.end; ++row) {
        for (i64 column = across.start; column < across.end; ++column) {
            auto terms = cast_for(totals.at, pixel.load(out_grad, from, row, column));
            share(pixel, row, column, terms.at);
#pragma unroll
            for (int at = 0; at < N; ++at) totals.at[at] += terms.at[at];
        }
    }
    pixel.store(x_grad, to, totals);
}

template <bool ACROSS, class T, class Index>
void max_pool_grad(const T* out_grad, Images from, Window rows, Window columns, const Index* indices, Images of_indices, T* x_grad, Images to) {
    collect<ACROSS>(out_grad, from, rows, columns, x_grad, to, [&](const auto& pixel, i64 row, i64 column, Compute<T>* terms) {
        const auto chosen = pixel.load(indices, of_indices, row, column);
#pragma unroll
        for (int at = 0; at < CHANNELS<ACROSS, T>; ++at) {
            if (chosen.at[at] != Index(pixel.row * to[3] + pixel.column)) terms[at] = 0;
        }
    });
}

template <bool ACROSS, class T>
void average_pool_grad(const T* out_grad, Images from, Window rows, Window columns, bool counts_padding, T* x_grad, Images to) {
    collect<ACROSS>(out_grad, from, rows, columns, x_grad, to, [&](const auto&, i64 row, i64 column, Compute<T>* terms) {
        const i64 count =
            counts_padding ? rows[0] * columns[0] : covered(rows, row, to[2], from[2]).len() * covered(columns, column, to[3], from[3]).len();
        const Compute<T> share = 1 / Compute<T>(count);
#pragma unroll
        for (int at = 0; at < CHANNELS<ACROSS, T>; ++at) terms[at] *= share;
    });
}
