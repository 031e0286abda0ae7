// Later kernels run on these outputs before the host has seen a failure. So a bad index reads zeros,
// and writes nothing.

inline bool is_inside(i64 index, i64 size) { return u64(index) < u64(size); }

// This thread's run of the picked slices. `sizes` are those of the axes outside, the number of indices, the size of their
// axis, and the elements of a slice.
template <int N> struct Pick {
    // Which of the indices it belongs to, the value of that, where the run is among the picked, and its outer and inner index.
    i64 position, index, picked, outer, column;
    // A thread past the end has a `len` of 0.
    int len = 0;
    bool exists = false;

    template <class Index, class IndexAxes>
    Pick(const Index* indices, const IndexAxes& axes, const Array<4>& sizes, Failure failure) {
        const i64 at = thread_index(), count = sizes[1], size = sizes[2], inner = sizes[3];
        // Each index is checked once, even if its slice is empty.
        if (at < count && !is_inside(indices[axes.offset(at)], size)) failure.report(indices[axes.offset(at)]);
        if (inner == 0) return;
        const RunAt<N> run(at, inner);
        outer = run.row, column = run.column;
        position = split_off(outer, count);
        if (outer >= sizes[0]) return;
        index = indices[axes.offset(position)];
        len = run.len, exists = is_inside(index, size), picked = run.row * inner + run.column;
    }
};

template <class T, class Index, class IndexAxes>
void take(const T* x, const Index* indices, IndexAxes axes, Array<4> sizes, Failure failure, T* out) {
    const Pick<RUN<T>> pick(indices, axes, sizes, failure);
    if (pick.len == 0) return;
    const i64 offset = pick.exists ? (pick.outer * sizes[2] + pick.index) * sizes[3] + pick.column : 0;
    store_run(out + pick.picked, 1, pick.len, load_run<RUN<T>>(x + offset, 1, pick.exists ? pick.len : 0));
}

// `out` may have any strides. A thread takes one element, unless the inner axes are contiguous and so it `TAKES_RUNS`.
template <bool TAKES_RUNS, class T, class Index, class IndexAxes, class Outer, class Inner>
void put(const T* source, const Index* indices, IndexAxes axes, Array<4> sizes, const i64* winners, Failure failure, T* out,
         Outer outer_axes, i64 step, Inner inner_axes) {
    constexpr int N = TAKES_RUNS ? RUN<T> : 1;
    const Pick<N> pick(indices, axes, sizes, failure);
    if (!pick.exists || (winners && winners[pick.index] != pick.position)) return;
    out += outer_axes.offset(pick.outer) + pick.index * step + inner_axes.offset(pick.column);
    store_run(out, 1, pick.len, load_run<N>(source + pick.picked, 1, pick.len));
}

// Run twice, it leaves in `winners` the last position of each index. It touches no other entry.
template <class Index, class IndexAxes>
void elect(const Index* indices, IndexAxes axes, i64 count, i64 len, bool votes, i64* winners) {
    const i64 at = thread_index();
    if (at >= count) return;
    const i64 index = indices[axes.offset(at)];
    if (!is_inside(index, len)) return;
    if (votes) atomicMax(&winners[index], at);
    else winners[index] = 0;
}

// `sizes` are the rows of `out`, their length, and the size of the indexed axis. `steps` are the strides along a row of `x`
// and of the indices, and that of the indexed axis.
template <class T, class Rows, class Index, class IndexRows>
void gather(const T* x, Rows rows, const Index* indices, IndexRows index_rows, Array<3> sizes, Array<3> steps, Failure failure, T* out) {
    constexpr int N = RUN<T>;
    const RunAt<N> run(thread_index(), sizes[1]);
    if (run.row >= sizes[0]) return;
    const auto own = load_run<N>(indices + index_rows.offset(run.row) + run.column * steps[1], steps[1], run.len);
    const T* const first = x + rows.offset(run.row) + run.column * steps[0];
    Pack<T, N> picked;
    i64 bad = 0;
    bool has_bad = false;
#pragma unroll
    for (int at = 0; at < N; ++at) {
        const i64 index = own.at[at];
        picked.at[at] = at < run.len && is_inside(index, sizes[2]) ? first[at * steps[0] + index * steps[2]] : T{};
        if (at < run.len && !is_inside(index, sizes[2])) bad = index, has_bad = true;
    }
    store_run(out + run.row * sizes[1] + run.column, 1, run.len, picked);
    if (has_bad) failure.report(bad);
}

// A lane of indices after a stable sort, with the positions that they had. One that is out of range has become `size`.
template <class K> struct Groups {
    const K* keys;
    const i32* positions;
    i64 count, size;

    // If the index at `slot` is in range and the first of its value, this adds the runs of `source` for all of those to their
    // run of `out`. It does so in the order of their positions, and rounds once, so the bits are the CPU's.
    template <int N, class T> void add(i64 slot, const T* source, i64 source_step, T* out, i64 out_step, int len) const {
        constexpr int BATCH = 4;
        const K key = keys[slot];
        if (key == size || (slot > 0 && keys[slot - 1] == key)) return;
        out += key * out_step;
        const auto start = load_run<N>(out, 1, len);
        Pack<Compute<T>, N> totals;
#pragma unroll
        for (int at = 0; at < N; ++at) totals.at[at] = widen(start.at[at]);

        // Several terms are loaded before any is added, or a long group would wait for memory at each.
        for (int found = BATCH; found == BATCH; slot += BATCH) {
            Pack<T, N> terms[BATCH];
            found = 0;
#pragma unroll
            for (int term = 0; term < BATCH; ++term) {
                const bool belongs = slot + term < count && keys[slot + term] == key;
                if (belongs) terms[term] = load_run<N>(source + positions[slot + term] * source_step, 1, len);
                found += belongs;
            }
#pragma unroll
            for (int term = 0; term < BATCH; ++term) {
                if (term >= found) break;
#pragma unroll
                for (int at = 0; at < N; ++at) totals.at[at] = step::add_(totals.at[at], widen(terms[term].at[at]));
            }
        }
        store_run(out, 1, len, cast_for(out, totals));
    }
};

// `sizes` are as for a `Pick`, and `out` as for `put`.
template <bool TAKES_RUNS, class K, class Index, class T, class Outer, class Inner>
void index_add(const K* keys, const i32* positions, const Index* indices, i64 index_step, const T* source, Array<4> sizes,
               Failure failure, T* out, Outer outer_axes, i64 step, Inner inner_axes) {
    constexpr int N = TAKES_RUNS ? RUN<T> : 1;
    const i64 at = thread_index(), count = sizes[1], size = sizes[2], inner = sizes[3];
    if (at < count && keys[at] == size) failure.report(indices[positions[at] * index_step]);
    if (inner == 0) return;
    const RunAt<N> run(at, inner);
    i64 outer = run.row;
    const i64 slot = split_off(outer, count);
    if (outer >= sizes[0]) return;
    source += outer * count * inner + run.column, out += outer_axes.offset(outer) + inner_axes.offset(run.column);
    Groups<K>{keys, positions, count, size}.template add<N>(slot, source, inner, out, step, run.len);
}

// `sizes` are the lanes, their length in the source, and that in `out`. `steps` are the strides along a lane of the indices, the
// source and `out`.
template <class K, class Index, class IndexLanes, class T, class SourceLanes, class OutLanes>
void scatter_add(const K* keys, const i32* positions, const Index* indices, IndexLanes index_lanes, const T* source,
                 SourceLanes source_lanes, Array<3> sizes, Array<3> steps, Failure failure, T* out, OutLanes out_lanes) {
    i64 lane = thread_index();
    const i64 count = sizes[1], slot = split_off(lane, count);
    if (lane >= sizes[0]) return;
    const Groups<K> groups{keys + lane * count, positions + lane * count, count, sizes[2]};
    if (groups.keys[slot] == groups.size) failure.report(indices[index_lanes.offset(lane) + groups.positions[slot] * steps[0]]);
    groups.template add<1>(slot, source + source_lanes.offset(lane), steps[1], out + out_lanes.offset(lane), steps[2], 1);
}
