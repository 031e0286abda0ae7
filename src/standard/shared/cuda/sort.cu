// Stable sorting along lanes. Every kernel has blocks of `THREADS`, and moves each value with its position.

constexpr int THREADS = 256, WARPS = THREADS / 32;

template <int BYTES> struct Unsigned { using Bits = u32; using Key = u32; };
template <> struct Unsigned<1> { using Bits = u8; using Key = u32; };
template <> struct Unsigned<2> { using Bits = u16; using Key = u32; };
template <> struct Unsigned<8> { using Bits = u64; using Key = u64; };
template <class T> using Key = typename Unsigned<sizeof(T)>::Key;

// A number that rises with `value`, and has no more bits. Both zeros have the same, and so has every NaN, above all others.
template <class T> Key<T> rising_key(T value) {
    constexpr Key<T> sign = Key<T>(1) << (8 * sizeof(T) - 1), all = sign | (sign - 1);
    const Key<T> bits = with_bits_of<typename Unsigned<sizeof(T)>::Bits>(value);
    if constexpr (is_same<T, Bool> || is_same<T, u8>) return widen(value);
    else if constexpr (is_integer<T>) return bits ^ sign;
    else return widen(value) != widen(value) ? all : bits > sign ? bits ^ all : bits | sign;
}

// What a launch reads and writes. `from` has the position of each value, lane after lane, or is null if they count from 0.
template <class In, class Starts, class T, class Position> struct Job {
    const In* x;
    const i32* from;
    const Starts& starts;
    T* values;
    Position* positions;
    i64 lanes, len, step, bound, kept, inner;
    bool descends;

    Job(const In* x, const i32* from, const Starts& starts, const Array<7>& sizes, T* values, Position* positions)
        : x(x), from(from), starts(starts), values(values), positions(positions), lanes(sizes[0]), len(sizes[1]), step(sizes[2]),
          bound(sizes[3]), kept(sizes[4]), inner(sizes[5]), descends(sizes[6]) {}

    const In* lane_at(i64 lane) const { return x + starts.offset(lane); }

    T value(const In* lane, i64 at) const {
        if constexpr (is_integer<In>) {
            const i64 value = lane[at * step];
            return T(bound >= 0 && u64(value) > u64(bound) ? bound : value);
        } else {
            return lane[at * step];
        }
    }

    i32 position(i64 lane, i64 at) const { return from ? from[lane * len + at] : i32(at); }
    Key<T> key(T value) const { return descends ? ~rising_key(value) : rising_key(value); }
    u32 digit(T value, i64 byte) const { return u32(key(value) >> 8 * byte) & 255; }

    // Where the results for a lane start.
    i64 target(i64 lane) const {
        const i64 column = split_off(lane, inner);
        return lane * kept * inner + column;
    }

    void put(i64 target, i64 rank, T value, i32 position) const {
        if (rank < kept) values[target + rank * inner] = value, positions[target + rank * inner] = position;
    }
};

// For lanes of at most `THREADS`, several to a block. A thread counts the elements that come before its own.
template <class In, class Starts, class T, class Position>
void rank_short(const In* x, const i32* from, Starts starts, Array<7> sizes, T* values, Position* positions) {
    __shared__ Key<T> keys[THREADS];
    const Job job(x, from, starts, sizes, values, positions);
    const u32 len = u32(job.len), at = threadIdx.x % len, first = threadIdx.x - at;
    const i64 lane = i64(blockIdx.x) * (THREADS / len) + first / len;
    const bool exists = first + len <= THREADS && lane < job.lanes;
    const T value = exists ? job.value(job.lane_at(lane), at) : T{};
    const Key<T> key = keys[threadIdx.x] = job.key(value);
    __syncthreads();
    if (!exists) return;
    u32 rank = 0;
    for (u32 other = 0; other < len; ++other) rank += other < at ? keys[first + other] <= key : keys[first + other] < key;
    job.put(job.target(lane), rank, value, job.position(lane, at));
}

constexpr int MOST_SELECTED = 128, SELECT_ITEMS = 16;

template <class K> struct Entry {
    K key;
    u32 at;

    bool precedes(const Entry& other) const { return key < other.key || (key == other.key && at < other.at); }

    u32 rank_among(const Entry* entries, u32 count) const {
        u32 rank = 0;
        for (u32 other = 0; other < count; ++other) rank += entries[other].precedes(*this);
        return rank;
    }
};

// A block gives in order the first `kept` of one of a lane's `tiles`, as a lane of its own. Those are among the elements of the
// `kept` threads that have the best, so only the few that the worst of those bests does not precede are ranked.
template <class In, class Starts, class T, class Position>
void select_few(const In* x, const i32* from, Starts starts, Array<7> sizes, i64 tiles, T* values, Position* positions) {
    using E = Entry<Key<T>>;
    __shared__ E bests[THREADS], limit, survivors[MOST_SELECTED * SELECT_ITEMS];
    __shared__ u32 count;
    const Job job(x, from, starts, sizes, values, positions);
    i64 lane = blockIdx.x;
    const i64 tile = split_off(lane, tiles), first = tile * job.len / tiles;
    const u32 len = u32((tile + 1) * job.len / tiles - first);
    const In* const elements = job.lane_at(lane);

    E own[SELECT_ITEMS];
#pragma unroll
    for (int item = 0; item < SELECT_ITEMS; ++item) {
        const u32 at = item * THREADS + threadIdx.x;
        own[item] = {at < len ? job.key(job.value(elements, first + at)) : ~Key<T>(0), at};
    }
    E best = own[0];
#pragma unroll
    for (int item = 1; item < SELECT_ITEMS; ++item) {
        if (own[item].key < best.key) best = own[item];
    }
    bests[threadIdx.x] = best;
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    if (best.rank_among(bests, THREADS) == job.kept - 1) limit = best;
    __syncthreads();
    // The survivors arrive in any order, which their ranks do not depend on.
#pragma unroll
    for (int item = 0; item < SELECT_ITEMS; ++item) {
        if (!limit.precedes(own[item])) survivors[atomicAdd(&count, 1u)] = own[item];
    }
    __syncthreads();
    for (u32 survivor = threadIdx.x; survivor < count; survivor += THREADS) {
        const i64 at = first + survivors[survivor].at, rank = survivors[survivor].rank_among(survivors, count);
        if (rank < job.kept) job.put(job.target(blockIdx.x), rank, job.value(elements, at), job.position(lane, at));
    }
}

constexpr int ITEMS = 8, TILE = THREADS * ITEMS, DIGITS = 256;
static_assert(DIGITS == THREADS, "each thread looks after one digit");

// The threads of the warp that have the same `digit`, among `threads`.
inline u32 with_same_digit(u32 digit, u32 threads) {
#pragma unroll
    for (int bit = 0; bit < 8; ++bit) {
        const bool is_set = digit >> bit & 1;
        const u32 set = __ballot_sync(WHOLE_WARP, is_set);
        threads &= is_set ? set : ~set;
    }
    return threads;
}

// A part of a lane, in shared memory.
template <class T> struct Tile {
    T values[TILE];
    i32 positions[TILE];
    // For each warp and digit: first how many elements it has, and then where the first of them goes.
    u32 slots[WARPS][DIGITS];

    template <class J> void load(const J& job, i64 lane, i64 first, u32 len) {
        const auto* const elements = job.lane_at(lane);
#pragma unroll
        for (int item = 0; item < ITEMS; ++item) {
            const u32 at = item * THREADS + threadIdx.x;
            if (at < len) values[at] = job.value(elements, first + at), positions[at] = job.position(lane, first + at);
        }
    }

    // Sorts by one byte of the keys. Returns where the elements end whose digit is this thread's number.
    template <class J> u32 sort_by(const J& job, i64 byte, u32 len) {
        const u32 warp = threadIdx.x / 32, lane = threadIdx.x % 32, items = (len + THREADS - 1) / THREADS;
        for (int other = 0; other < WARPS; ++other) slots[other][threadIdx.x] = 0;
        __syncthreads();

        // A warp takes consecutive elements, and ranks each among those that it has with the same digit.
        T own[ITEMS];
        i32 own_positions[ITEMS];
        u32 ranks[ITEMS];
        const auto slot_of = [&](u32 item) { return (warp * items + item) * 32 + lane; };
#pragma unroll
        for (u32 item = 0; item < ITEMS; ++item) {
            if (item >= items) break;
            const bool exists = slot_of(item) < len;
            own[item] = exists ? values[slot_of(item)] : T{}, own_positions[item] = exists ? positions[slot_of(item)] : 0;
            const u32 digit = job.digit(own[item], byte), peers = with_same_digit(digit, __ballot_sync(WHOLE_WARP, exists));
            const u32 before = __popc(peers & ((1u << lane) - 1));
            const u32 earlier = exists && before == 0 ? atomicAdd(&slots[warp][digit], u32(__popc(peers))) : 0;
            ranks[item] = from_lane(earlier, __ffs(peers) - 1) + before;
        }
        __syncthreads();

        u32 total = 0;
        for (int other = 0; other < WARPS; ++other) total += slots[other][threadIdx.x];
        u32 end = block_sum_before(total);
        for (int other = 0; other < WARPS; ++other) {
            const u32 count = slots[other][threadIdx.x];
            slots[other][threadIdx.x] = end;
            end += count;
        }
        __syncthreads();

#pragma unroll
        for (u32 item = 0; item < ITEMS; ++item) {
            if (item >= items || slot_of(item) >= len) break;
            const u32 to = slots[warp][job.digit(own[item], byte)] + ranks[item];
            values[to] = own[item], positions[to] = own_positions[item];
        }
        __syncthreads();
        return end;
    }
};

// For lanes of at most `TILE`, each with a block, which sorts by the lowest `bytes` of the keys.
template <class In, class Starts, class T, class Position>
void sort_tile(const In* x, const i32* from, Starts starts, Array<7> sizes, i64 bytes, T* values, Position* positions) {
    __shared__ Tile<T> tile;
    const Job job(x, from, starts, sizes, values, positions);
    tile.load(job, blockIdx.x, 0, u32(job.len));
    for (i64 byte = 0; byte < bytes; ++byte) tile.sort_by(job, byte, u32(job.len));
    const i64 target = job.target(blockIdx.x);
    for (u32 at = threadIdx.x; at < job.kept; at += THREADS) job.put(target, at, tile.values[at], tile.positions[at]);
}

// The tile that this block has of a longer lane.
struct TileAt {
    i64 lane, first, counter;
    u32 len;

    explicit TileAt(i64 lane_len) : lane(blockIdx.x) {
        const i64 tiles = (lane_len + TILE - 1) / TILE, tile = split_off(lane, tiles);
        first = tile * TILE, len = run_len<TILE>(lane_len - first);
        // The counts are `[lanes, digits, tiles]`, so their running sum is where each tile's elements with a digit end.
        counter = (lane * DIGITS + threadIdx.x) * tiles + tile;
    }
};

// It takes the outputs of `spread_digits` for their types.
template <class In, class Starts, class T, class Position>
void count_digits(const In* x, const i32* from, Starts starts, Array<7> sizes, i64 byte, i32* counts, T* values, Position* positions) {
    __shared__ i32 found[DIGITS];
    const Job job(x, from, starts, sizes, values, positions);
    const TileAt at(job.len);
    const In* const elements = job.lane_at(at.lane);
    found[threadIdx.x] = 0;
    T own[ITEMS];
#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) {
        const u32 slot = item * THREADS + threadIdx.x;
        own[item] = slot < at.len ? job.value(elements, at.first + slot) : T{};
    }
    __syncthreads();
#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) {
        if (item * THREADS + threadIdx.x < at.len) atomicAdd(&found[job.digit(own[item], byte)], 1);
    }
    __syncthreads();
    counts[at.counter] = found[threadIdx.x];
}

// One pass of a radix sort. The tile is sorted first, so that neighbouring threads write neighbouring elements.
template <class In, class Starts, class T, class Position>
void spread_digits(const In* x, const i32* from, Starts starts, Array<7> sizes, i64 byte, const i64* ends, T* values, Position* positions) {
    __shared__ Tile<T> tile;
    __shared__ i32 shifts[DIGITS];
    const Job job(x, from, starts, sizes, values, positions);
    const TileAt at(job.len);
    tile.load(job, at.lane, at.first, at.len);
    shifts[threadIdx.x] = i32(ends[at.counter] - tile.sort_by(job, byte, at.len));
    __syncthreads();
    const i64 target = job.target(at.lane);
    for (u32 slot = threadIdx.x; slot < at.len; slot += THREADS) {
        job.put(target, shifts[job.digit(tile.values[slot], byte)] + i64(slot), tile.values[slot], tile.positions[slot]);
    }
}
