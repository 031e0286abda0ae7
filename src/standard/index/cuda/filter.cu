// The kernels of ops whose output is as long as the data makes it.

// The flags that one thread turns into the bits of a word.
constexpr int WORD = 16;

template <class T> void mark_set(const T* flags, i64 len, i16* words, u8* counts) {
    const i64 word = thread_index();
    if (word * WORD >= len) return;
    const auto run = load_run<WORD>(flags + word * WORD, 1, run_len<WORD>(len - word * WORD));
    u32 bits = 0;
#pragma unroll
    for (int at = 0; at < WORD; ++at) bits |= u32(widen(cast<Bool>(run.at[at]))) << at;
    words[word] = i16(bits), counts[word] = u8(__popc(bits));
}

// The row of the output for this thread's flag, or -1 if that is not set. `ends` are the running counts of the words.
inline i64 output_row(const i16* words, const i64* ends, i64 len) {
    const u64 at = thread_index();
    if (at >= u64(len)) return -1;
    const u32 from_here = u16(words[at / WORD]) >> at % WORD;
    return from_here & 1 ? ends[at / WORD] - __popc(from_here) : -1;
}

// `dims` are the rank, and then the dims from the innermost.
template <int N> void nonzero(const i16* words, const i64* ends, i64 len, Array<N> dims, i64* out) {
    const i64 row = output_row(words, ends, len), rank = dims[0];
    if (row < 0) return;
    i64 outer = thread_index();
#pragma unroll
    for (int axis = 1; axis < N; ++axis) {
        if (axis > rank) break;
        out[(row + 1) * rank - axis] = axis < rank ? split_off(outer, dims[axis]) : outer;
    }
}

template <class T, class XAxes> void masked_select(const i16* words, const i64* ends, i64 len, const T* x, XAxes axes, T* out) {
    const i64 row = output_row(words, ends, len);
    if (row >= 0) out[row] = x[axes.offset(thread_index())];
}

// NaN differs from itself, so each starts a group.
template <class T> void mark_firsts(const T* sorted, i64 len, u8* is_first) {
    const i64 at = thread_index();
    if (at < len) is_first[at] = at == 0 || widen(sorted[at]) != widen(sorted[at - 1]);
}

// `begun` are the running counts of the groups' first elements.
template <class T> void number_groups(const T* sorted, const i32* positions, const i64* begun, i64 len, T* values, i64* inverse, i32* starts) {
    const i64 at = thread_index();
    if (at >= len) return;
    const i64 group = inverse[positions[at]] = begun[at] - 1;
    if (at == 0 || begun[at - 1] == group) values[group] = sorted[at], starts[group] = i32(at);
}

inline void count_groups(const i32* starts, i64 groups, i64 len, i64* counts) {
    const i64 group = thread_index();
    if (group < groups) counts[group] = (group + 1 < groups ? starts[group + 1] : len) - starts[group];
}
