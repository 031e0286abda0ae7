// Later kernels run before the host has seen a failure. So a bad length counts as 0, a bad page reads as zeros, and a token
// with a bad place is not stored.

// Finds a token in the cache. `sizes` are the cache's pages, the tokens of each, the sequences, and the pages of each.
template <class Entry> struct Pages {
    const Entry* table;
    Array<2> strides;
    Array<4> sizes;
    Failure bad_page;

    i64 capacity() const { return sizes[1] * sizes[3]; }

    // The page that has `position`, which is below the capacity. It is -1 if the table names one that does not exist.
    i64 page(i64 sequence, i64 position) const {
        sequence = sizes[2] == 1 ? 0 : sequence;
        if (!table) return sequence;
        const i64 page = cast<i64>(table[sequence * strides[0] + position / sizes[1] * strides[1]]);
        if (u64(page) < u64(sizes[0])) return page;
        bad_page.report(page);
        return -1;
    }
};

inline i64 offset_of(const Array<4>& strides, i64 a, i64 b, i64 c) { return a * strides[0] + b * strides[1] + c * strides[2]; }

// A thread takes two elements of one head of `q`, `k` or `v`. `sizes` are the batch, the heads, the groups, the new tokens,
// the elements of a head, and the pairs that turn.
template <class Q, class K, class V, class Cos, class Sin, class Position, class Entry, class T>
void rotary_append(const Q* q, Array<4> q_strides, const K* k, Array<4> k_strides, const V* v, Array<4> v_strides,
                   const Cos* cos, Array<3> cos_strides, const Sin* sin, Array<3> sin_strides,
                   const Position* positions, Array<2> position_strides, Failure bad_position,
                   const Entry* table, Array<2> table_strides, Array<4> page_sizes, Failure bad_page,
                   Array<6> sizes, bool interleaved, T* cache, Array<5> cache_strides, Q* q_out, Array<4> out_strides) {
    using C = Compute<T>;
    const i64 heads = sizes[1], groups = sizes[2], depth = sizes[4], pairs = sizes[5];
    i64 sequence = thread_index();
    const i64 pair = split_off(sequence, larger<i64>(1, (depth + 1) / 2));
    const i64 any_head = split_off(sequence, larger<i64>(1, heads + 2 * groups)), token = split_off(sequence, sizes[3]);
    if (sequence >= sizes[0]) return;

    const Pages<Entry> pages{table, table_strides, page_sizes, bad_page};
    const i64 position = cast<i64>(positions[sequence * position_strides[0] + token * position_strides[1]]);
    const bool is_inside = u64(position) < u64(pages.capacity());
    if (!is_inside && position != -1) bad_position.report(position);
    const i64 page = is_inside ? pages.page(sequence, position) : -1;
    if (depth == 0 || heads + groups == 0) return;

    // It is 0 for a query, 1 for a key and 2 for a value.
    const int kind = any_head < heads ? 0 : any_head < heads + groups ? 1 : 2;
    const i64 head = kind == 0 ? any_head : (any_head - heads) % groups;
    const bool turns = pair < pairs && kind < 2, takes_halves = turns && !interleaved;
    const i64 at[2] = {takes_halves ? pair : 2 * pair, takes_halves ? pair + pairs : 2 * pair + 1};
    const auto load = [&](const auto* from, const Array<4>& strides, i64 at) {
        return at < depth ? cast<C>(from[offset_of(strides, sequence, head, token) + at * strides[3]]) : C(0);
    };
    C values[2];
    for (int half = 0; half < 2; ++half) {
        values[half] = kind == 0 ? load(q, q_strides, at[half]) : kind == 1 ? load(k, k_strides, at[half]) : load(v, v_strides, at[half]);
    }
    if (turns) {
        const auto angle = [&](const auto* from, const Array<3>& strides) {
            return cast<C>(from[sequence * strides[0] + token * strides[1] + pair * strides[2]]);
        };
        const C cosine = angle(cos, cos_strides), sine = angle(sin, sin_strides), first = values[0];
        values[0] = first * cosine - values[1] * sine, values[1] = values[1] * cosine + first * sine;
    }
    for (int half = 0; half < 2 && at[half] < depth; ++half) {
        if (kind == 0) {
            q_out[offset_of(out_strides, sequence, head, token) + at[half] * out_strides[3]] = cast<Q>(values[half]);
        } else if (page >= 0) {
            const i64 start = (kind - 1) * cache_strides[0] + page * cache_strides[1] + head * cache_strides[2];
            cache[start + position % page_sizes[1] * cache_strides[3] + at[half] * cache_strides[4]] = cast<T>(values[half]);
        }
    }
}

// A thread computes so many neighbouring rows of a block together, which then share each element that it reads.
constexpr int TOGETHER = 4;

// A thread block takes some queries of one group, counted through its heads and then its tokens, and every `splits`th tile
// of the keys. It leaves each query's unscaled result, its largest score and its total in `parts`.
//
// `sizes` are the heads that a group serves, the groups, the new tokens, the elements of a key and those of a value. `cuts` are
// the rows of a thread block, the keys of a tile, the splits, and the thread blocks that a group's queries take.
template <class C, class Q, class K, class V, class Length, class Entry>
void attend(const Q* q, Array<4> q_strides, const K* k, Array<4> k_strides, const V* v, Array<4> v_strides,
            const Length* lengths, i64 length_stride, Failure bad_length,
            const Entry* table, Array<2> table_strides, Array<4> page_sizes, Failure bad_page,
            Array<5> sizes, Array<4> cuts, bool causal, f64 scale, C* parts) {
    const int served = int(sizes[0]), depth = int(sizes[3]), width = int(sizes[4]), rows = int(cuts[0]), tile = int(cuts[1]);
    const int thread = threadIdx.x, threads = blockDim.x;
    i64 sequence = blockIdx.x;
    const i64 split = split_off(sequence, cuts[2]), first_row = split_off(sequence, cuts[3]) * rows, group = split_off(sequence, sizes[1]);
    const int own_rows = int(smaller<i64>(rows, sizes[2] * served - first_row));

    const Pages<Entry> pages{table, table_strides, page_sizes, bad_page};
    i64 length = cast<i64>(lengths[sequence * length_stride]);
    if (u64(length) > u64(pages.capacity())) bad_length.report(length), length = 0;
    const auto visible = [&](int row) { return causal ? length - (sizes[2] - 1 - (first_row + row) / served) : length; };
    const i64 end = visible(own_rows - 1);

    // A key takes one element more than it has, so that neighbouring keys lie in different banks.
    C *queries = dynamic_shared<C>(), *keys = queries + rows * depth, *values = keys + tile * (depth + 1);
    C *weights = values + tile * width, *sums = weights + rows * tile;
    C *largest = sums + rows * width, *totals = largest + rows, *rescales = totals + rows;
    for (int at = thread; at < rows * depth && split * tile < end; at += threads) {
        const i64 row = first_row + at / depth, start = offset_of(q_strides, sequence, group * served + row % served, row / served);
        queries[at] = at / depth < own_rows ? cast<C>(q[start + at % depth * q_strides[3]]) : C(0);
    }
    for (int at = thread; at < rows * width; at += threads) sums[at] = 0;
    if (thread < rows) largest[thread] = lowest<C>(), totals[thread] = 0;

    for (i64 first = split * tile; first < end; first += cuts[2] * tile) {
        const int count = int(smaller<i64>(tile, end - first));
        const auto stage = [&](const auto* cache, const Array<4>& strides, int len, C* to, int step) {
            constexpr int N = 16 / sizeof *cache;
            for (int run = thread, runs = (len + N - 1) / N; run < count * runs; run += threads) {
                const int key = run / runs, column = run % runs * N, own = run_len<N>(len - column);
                const i64 page = pages.page(sequence, first + key);
                const i64 start = offset_of(strides, larger<i64>(page, 0), group, (first + key) % page_sizes[1]);
                const auto loaded = load_run<N>(cache + start + column * strides[3], strides[3], page < 0 ? 0 : own);
#pragma unroll
                for (int at = 0; at < N; ++at) {
                    if (at < own) to[key * step + column + at] = cast<C>(loaded.at[at]);
                }
            }
        };
        // For each `TOGETHER` rows of `left` and each column, this gives `use` their products with that column of `right`.
        const auto multiply = [&](const C* left, int left_step, int len, const C* right, Array<2> steps, int columns, auto use) {
            for (int at = thread; at < rows / TOGETHER * columns; at += threads) {
                const int row = at / columns * TOGETHER, column = at % columns;
                C products[TOGETHER] = {};
#pragma unroll 4
                for (int term = 0; term < len; ++term) {
                    const C factor = right[term * int(steps[0]) + column * int(steps[1])];
#pragma unroll
                    for (int own = 0; own < TOGETHER; ++own) products[own] += left[(row + own) * left_step + term] * factor;
                }
#pragma unroll
                for (int own = 0; own < TOGETHER; ++own) use(row + own, column, products[own]);
            }
        };
        __syncthreads();
        stage(k, k_strides, depth, keys, depth + 1);
        stage(v, v_strides, width, values, width);
        __syncthreads();
        multiply(queries, depth, depth, keys, {{1, depth + 1}}, count, [&](int row, int key, C product) {
            weights[row * tile + key] = first + key < visible(row) ? product * C(scale) : lowest<C>();
        });
        __syncthreads();
        for (int row = thread / 32; row < rows; row += threads / 32) {
            C *own = weights + row * tile, next = largest[row], total = 0;
            const C earlier = next;
            for (int key = thread % 32; key < count; key += 32) next = larger(next, own[key]);
            for (int apart = 16; apart > 0; apart /= 2) next = larger(next, __shfl_xor_sync(~0u, next, apart));
            const C shift = next == lowest<C>() ? C(0) : next;
            for (int key = thread % 32; key < count; key += 32) total += own[key] = exp(own[key] - shift);
            for (int apart = 16; apart > 0; apart /= 2) total += __shfl_xor_sync(~0u, total, apart);
            if (thread % 32 == 0) {
                rescales[row] = exp(earlier - shift);
                largest[row] = next, totals[row] = totals[row] * rescales[row] + total;
            }
        }
        __syncthreads();
        multiply(weights, tile, count, values, {{width, 1}}, width, [&](int row, int column, C product) {
            sums[row * width + column] = sums[row * width + column] * rescales[row] + product;
        });
    }
    __syncthreads();
    for (int at = thread; at < own_rows * (width + 2); at += threads) {
        const int row = at / (width + 2), column = at % (width + 2);
        const i64 head = (sequence * sizes[1] + group) * served + (first_row + row) % served;
        const i64 part = (head * sizes[2] + (first_row + row) / served) * cuts[2] + split;
        parts[part * (width + 2) + column] = column < width ? sums[row * width + column] : column == width ? largest[row] : totals[row];
    }
}

// A thread joins the splits of one element of the result, in order.
template <class C, class T> void join(const C* parts, i64 len, i64 splits, i64 width, T* out) {
    i64 row = thread_index();
    if (row >= len) return;
    const i64 column = split_off(row, width);
    parts += row * splits * (width + 2);
    C largest = lowest<C>(), total = 0, sum = 0;
    for (i64 split = 0; split < splits; ++split) largest = larger(largest, parts[split * (width + 2) + width]);
#pragma unroll 4
    for (i64 split = 0; split < splits; ++split) {
        const C* part = parts + split * (width + 2);
        const C share = exp(part[width] - (largest == lowest<C>() ? C(0) : largest));
        total += part[width + 1] * share, sum += part[column] * share;
    }
    out[thread_index()] = cast<T>(total == 0 ? sum : sum / total);
}
