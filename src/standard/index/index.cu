// Later kernels run on these outputs before the host has seen a failure. So a bad index reads zeros,
// and writes nothing.

inline bool is_inside(i64 index, i64 size) { return 0 <= index && index < size; }

// This thread's element of the picked slices: which index it belongs to, and where it is in the whole.
// `sizes` are the number of indices, the size of their axis, the elements inside it, and all picked.
struct Pick {
    i64 position, index, offset;
    bool exists;

    template <class Index, class IndexAxes>
    Pick(const Index* indices, const IndexAxes& axes, const Array<4>& sizes, Failure failure) {
        const i64 at = thread_index(), count = sizes[0], len = sizes[1], inner = sizes[2];
        // Each index is checked once, even if its slice is empty.
        if (at < count && !is_inside(indices[axes.offset(at)], len)) failure.report(indices[axes.offset(at)]);
        exists = at < sizes[3];
        if (!exists) return;
        const i64 row = at / inner, outer = row / count;
        position = row - outer * count;
        index = indices[axes.offset(position)];
        exists = is_inside(index, len);
        offset = exists ? (outer * len + index) * inner + (at - row * inner) : 0;
    }
};

template <class T, class Index, class IndexAxes>
void take(const T* x, const Index* indices, IndexAxes axes, Array<4> sizes, Failure failure, T* out) {
    const Pick pick(indices, axes, sizes, failure);
    if (thread_index() < sizes[3]) out[thread_index()] = pick.exists ? x[pick.offset] : T{};
}

template <class T, class Index, class IndexAxes>
void put(const T* source, const Index* indices, IndexAxes axes, Array<4> sizes, const i64* winners, Failure failure, T* out) {
    const Pick pick(indices, axes, sizes, failure);
    if (pick.exists && (!winners || winners[pick.index] == pick.position)) out[pick.offset] = source[thread_index()];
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

template <class T, class Starts, class Index, class IndexAxes>
void gather(const T* x, Starts starts, i64 size, i64 step, const Index* indices, IndexAxes axes, i64 len, Failure failure, T* out) {
    const i64 at = thread_index();
    if (at >= len) return;
    const i64 index = indices[axes.offset(at)];
    if (!is_inside(index, size)) failure.report(index);
    out[at] = is_inside(index, size) ? x[starts.offset(at) + index * step] : T{};
}

// `sizes` are the number of indices, the lanes, the length of one in the source, and that in `out`.
// `totals`, if there are any, lie as `out` does. In them a 16-bit float adds up before it is rounded.
template <class Index, class IndexAxes, class IndexStarts, class T, class SourceStarts, class OutStarts>
void add_along(const Index* indices, IndexAxes axes, IndexStarts index_starts, i64 index_step, const T* source,
               SourceStarts source_starts, i64 source_step, OutStarts out_starts, i64 out_step, Array<4> sizes, Failure failure,
               Compute<T>* totals, T* out) {
    const i64 lane = thread_index(), size = sizes[3];
    if (lane < sizes[0] && !is_inside(indices[axes.offset(lane)], size)) failure.report(indices[axes.offset(lane)]);
    if (lane >= sizes[1]) return;
    const i64 first_index = index_starts.offset(lane), first_term = source_starts.offset(lane), first_total = out_starts.offset(lane);
    const auto each_term = [&](auto visit) {
        for (i64 at = 0; at < sizes[2]; at++) {
            const i64 index = indices[first_index + at * index_step];
            if (is_inside(index, size)) visit(first_total + index * out_step, widen(source[first_term + at * source_step]));
        }
    };
    if (!totals) return each_term([&](i64 at, Compute<T> term) { out[at] = cast<T>(widen(out[at]) + term); });
    each_term([&](i64 at, Compute<T>) { totals[at] = widen(out[at]); });
    each_term([&](i64 at, Compute<T> term) { totals[at] += term; });
    each_term([&](i64 at, Compute<T>) { out[at] = cast<T>(totals[at]); });
}
